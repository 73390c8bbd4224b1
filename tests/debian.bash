# shellcheck shell=bash
# Debian's packages for the guests, whichever suites and architectures the host's apt has.

# The host's mirror of Debian 12, which is taken to have Debian's other suites too.
debian_mirror() {
  # shellcheck disable=SC2016 # apt expands it
  apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' \
    'Component: main' | sed -n 1p | grep . ||
    { echo "$0: apt has no source for Debian 12. Add one for \"bookworm main\"." >&2 && false; }
}

# use_own_apt DIR ARCHITECTURE: has the two functions below know Debian 12 and its backports for
# that architecture, and keep their state in DIR.
use_own_apt() {
  local mirror
  mirror=$(debian_mirror)
  apt_dir=$(realpath "$1")
  mkdir -p "$apt_dir"/{lists,archives}/partial
  printf 'deb [target=Packages] %s %s main\n' "$mirror" bookworm "$mirror" bookworm-backports \
    >"$apt_dir/sources.list"
  apt_options=(-o "Dir::State=$apt_dir" -o Dir::State::status=/dev/null
    -o "Dir::Cache=$apt_dir" -o Dir::Cache::pkgcache=pkgcache.bin
    -o "Dir::Etc::SourceList=$apt_dir/sources.list" -o Dir::Etc::SourceParts=/dev/null
    -o "APT::Architecture=$2" -o "APT::Architectures=$2" -o "APT::Sandbox::User=$(id -un)")
  own_apt_get --error-on=any update
}

own_apt_get() { apt-get "${apt_options[@]}" -qq "$@" >&2; }

# debian_kernel METAPACKAGE/SUITE: prints its vmlinuz.
debian_kernel() {
  local package
  package=$(apt-cache "${apt_options[@]}" depends "$1" |
    awk '$1 == "Depends:" && /linux-image/ { print $2 }')
  (cd "$apt_dir" && own_apt_get download "$package")
  dpkg-deb --fsys-tarfile "$apt_dir/$package"_*.deb | tar -xO --wildcards './boot/vmlinuz-*'
}
