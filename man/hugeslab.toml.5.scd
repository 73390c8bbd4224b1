hugeslab.toml(5)

# NAME

hugeslab.toml - arenas of the hugeslab allocator

# SYNOPSIS

_/etc/hugeslab/hugeslab.toml_

# DESCRIPTION

An arena is the memory that a process is to have. This TOML file describes the
arenas of a host. *hugeslabd*(8), the library and *hugeslab*(1) all read it. It
is UTF-8 text of at most 64 KiB, in lines of at most 1 KiB.

To the daemon and *hugeslab check*, an unknown key or table is an error. The
library may be older than the file, so since 0.2.0 it stops only at one in the
arena that it opens. Keys date from 0.1.0 unless they are marked.

A process picks its file with *HUGESLAB_CONFIG* and its arena with
*HUGESLAB_ARENA*. A named file with one arena needs no arena name. With neither,
no file is read, and the embedded default serves: 64 MiB of transparent huge
pages, growing as needed.

# [daemon]

*socket* = _path_
	Where the daemon listens: an absolute path of at most 107 bytes. Default:
	_/run/hugeslab/hugeslab.sock_.

# [arena.NAME]

_NAME_ is 1 to 63 ASCII letters, digits, underscores, hyphens or dots. An arena
needs either *size* or *per_core*. Of a choice of words, the first is the
default.

*size* = _size_
	The total, spread over the nodes in proportion to their share of *cores*.
	Write "512MiB", "512M", "1.5G" or a number of bytes; every unit is a power
	of 1024. It includes the metadata, and is rounded up to whole pages on each
	node.

*per_core* = _size_
	So much for each of *cores*, on its node.

*cores* = _list_
	A CPU list such as "2-5,8", or an array such as [2, 3]. It decides where
	memory is placed, and pins no thread. Default: every online CPU.

*backing* = "reserved" | "hugetlb" | "thp"
	Pages that the daemon filled ahead of time; pages from the kernel's huge
	page pool, without a daemon; or transparent huge pages.

*page_size* = "2MiB" | "1GiB" (since 0.3.0)
	The size of the pages of a reserved or hugetlb arena. The kernel may find
	pages of 1 GiB only at boot: *hugeslab doctor* has the line for that.

*instances* = _number_
	Copies of a reserved arena that the daemon keeps ready, 1 (the default) to
	1024. A process leases one for as long as it runs; 2 gives a restart a warm
	spare.

*users* = [_name_, ...], *groups* = [_name_, ...]
	Who may lease a reserved arena, by name or id. Default: root and the
	daemon's user. Once either is set, only those listed may, root included.

*if_unavailable* = "refuse" | "thp"
	If the pages can't be had, end the process with the cause and the fix, or
	log that once and run on transparent huge pages.

*when_full* = "grow" | "fail"
	Map transparent huge pages, or return NULL with ENOMEM.

*children* = "private" | "lease"
	Children take no huge pages, or each forked or exec'd child takes an
	instance, as a pre-fork server needs. "lease" needs Linux 5.16, unless the
	backing is "thp". Under "private", a server that daemonizes or starts its
	own successor moves onto the arena once the first process has ended, if
	another instance is left for a restart. Otherwise it logs why not.

*threaded_fork* = "copy" | "exact"
	How a process with several threads forks, unless its backing is "thp". The
	child sees one moment of its parent either way. "copy" pauses the other
	threads while the heap is copied, and needs no privilege. "exact" has the
	child copy, and is the default with *grant_userfaultfd*. It needs x86-64,
	Linux 5.18 and full userfaultfd: root, the grant, or access to
	_/dev/userfaultfd_. Where it can't work, "copy" serves.

*grant_userfaultfd* = false | true (since 0.2.0)
	Have the daemon pass _/dev/userfaultfd_ to whoever may lease this reserved
	arena. With it a process can make the kernel wait in the middle of a system
	call, which makes races in the kernel easier to exploit. It gains no access
	to other processes' memory. A descriptor that was passed can't be taken back.

*page_aligned* = "arena" | "ordinary" (since 0.2.0)
	Where requests that are aligned to 4 KiB or more are served, unless the
	backing is "thp". "ordinary" is a second heap of the same size, faulted in
	on use, where *mprotect*(2) and *madvise*(2) work on single pages.

*profile* = "off" | _size_ (since 0.2.0)
	Sample allocations for *hugeslab profile*, at this mean distance in bytes:
	1 KiB to 1 GiB, such as "512KiB".

*shared* = false | true (since 0.3.0)
	Give the same pages at the same address to every process that opens the
	arena with *hugeslab_arena_open*(3). They must trust each other. It needs
	the daemon, never grows and never serves malloc, and a forked child shares
	it too. A key that asks for anything else is an error.

*lock_process* = false | true (since 0.2.0)
	Fault in and lock all of the process's memory, now and as it is mapped:
	code, stacks and the program's own mappings. Without *CAP_IPC_LOCK* or an
	unlimited *RLIMIT_MEMLOCK*, the process refuses to start.

*strict* = false | true (since 0.3.0)
	Abort the process, with the cause and the call stack, when the arena first
	grows, spills to another node, fails an allocation or falls back. For CI
	and staging. *HUGESLAB_STRICT*=1 sets it for every arena.

# EXAMPLE

```
[arena.orders]
cores = "2-5"
per_core = "256MiB"
instances = 2
users = ["orders"]
```

# SEE ALSO

*hugeslab*(1), *hugeslabd*(8), *hugeadm*(8)
