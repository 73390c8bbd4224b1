#!/bin/bash
# seal.sh OUTPUT READELF OBJCOPY COMPILER ARGUMENT...
# Links objects and archives into one object, in which only hugeslab's own names are global. The
# instances of other libraries' templates become local, and so does all that comes in by -l. They
# can then neither replace a program's copies nor be replaced by them.
set -euo pipefail

output=$1 readelf=$2 objcopy=$3
shift 3
inputs=()
for argument; do
  if [[ $argument == [^-]*.[oa] ]]; then inputs+=("$argument"); fi
done
trap 'rm -f "$output".{joined,kept,renamed}' EXIT

# The name and the visibility of each global symbol that the files define.
globals() {
  LC_ALL=C "$readelf" --syms --wide "$@" |
    awk '$5 ~ /^(GLOBAL|WEAK)$/ && $(NF - 1) != "UND" { print $NF, $6 }'
}

# Our namespace and prefix, and the C functions and the operators that we export.
operator='^_Z(nw|na|dl|da)'
globals "${inputs[@]}" | awk -v operator="$operator" '
  /^(hugeslab_|_Z(Z|GVZ?|T[A-Z])?NK?8hugeslab)/ { print $1; next }
  /^_Z(n[wa]mPv|d[la]PvS_) / { next }  # placement new and delete
  $2 == "DEFAULT" && (!/^_Z/ || $1 ~ operator) { print $1 }' >"$output.kept"

# Without section groups, or the final link would still choose between ours and the program's.
"$@" -r -nostdlib -Wl,--force-group-allocation -o "$output.joined"

# So that a debugger or a profiler can tell a local new or delete from the public one.
globals "$output.joined" | awk -v operator="$operator" '
  NR == FNR { kept[$1]; next }
  $1 ~ operator && !($1 in kept) { print $1, $1 ".private" }' "$output.kept" - >"$output.renamed"

# A weak reference would still need the version that the symbol has here. An empty one needs none.
for name in ${UNVERSIONED:-}; do echo "$name $name@"; done >>"$output.renamed"

# From glibc 2.38, strtoul, sscanf and their kin are compiled as calls to their C23 forms, also in
# libstdc++.a. Those only add the prefix 0b, which nothing here reads.
LC_ALL=C "$readelf" --syms --wide "$output.joined" | awk '
  $NF ~ /^__isoc23_/ {
    print $NF, ($NF ~ /scanf$/ ? "__isoc99_" : "") substr($NF, 10)
  }' >>"$output.renamed"

"$objcopy" --keep-global-symbols="$output.kept" --redefine-syms="$output.renamed" \
  "$output.joined" "$output"
