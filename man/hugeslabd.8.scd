hugeslabd(8)

# NAME

hugeslabd - keep arenas of huge pages filled, and lease them to servers

# SYNOPSIS

*hugeslabd* [*--config* _FILE_] [*--reload* | *--settle* | *--recover*]

# DESCRIPTION

An arena is the memory that a server is to have, as *hugeslab.toml*(5) describes
it. For each one with *backing = "reserved"*, *hugeslabd* keeps some instances
ready: files of zeroed huge pages on the NUMA nodes of the arena's cores. It
uses free pages of the kernel's huge page pool first, and enlarges the pool for
the rest.

A process on hugeslab, a client, leases one instance as it starts, if the
arena's *users* and *groups* admit it. The lease ends when the process exits or
is killed. The daemon then empties that file and fills a new one. A process that
calls *execve*(2) keeps its instance if the next program asks for it within two
seconds, as the same user.

For an arena with *grant_userfaultfd = true*, the same processes may ask for a
descriptor of _/dev/userfaultfd_. The daemon logs each one that it passes, and
refuses such a configuration if it can't open the device.

The daemon stays in the foreground and logs to standard error. It sends
*READY=1* once every instance is filled, and supports socket activation, the
watchdog and the descriptor store of *systemd.service*(5). A running client does
not depend on it.

# OPTIONS

*--config* _FILE_
	The file described in *hugeslab.toml*(5).

*--reload*
	Have the running daemon read its file again, and wait until the new
	instances are filled. Running clients keep what they have. If the file is
	bad or its pages can't be had, the old set-up stays in force, and this
	prints why and fails. For root and the daemon's own user.

*--settle*
	Give back the pages that a killed daemon had added to the kernel's pool.
	The next daemon on the same socket takes them over anyway.

*--recover*
	Take the file of each shared arena that is in use from one of its holders,
	and put it in systemd's descriptor store, which a stop has emptied. The
	packaged unit runs this outside its sandbox before it starts the daemon. It
	keeps only CAP_SYS_PTRACE, CAP_DAC_READ_SEARCH and CAP_CHECKPOINT_RESTORE,
	and gives up after 20 seconds.

*--help*, *--version*
	Print that and exit.

# SIGNALS

*SIGHUP*
	Reload. The result is in the log.

*SIGTERM*, *SIGINT*
	Give back the pages that were added, and exit. Pages that a client still
	uses leave the pool when that client is gone.

# EXIT STATUS

*0*
	Success.

*1*
	The file is bad, an arena can't be filled, or the pool can't be restored.
	The log names the cause and the fix.

*2*
	The command line is wrong.

# FILES

_/etc/hugeslab/hugeslab.toml_
	The default for *--config*.

_/run/hugeslab/hugeslab.sock_
	The default socket.

_SOCKET.state/_
	The lock, the count of added pages, and which instances are leased. Leave
	it in place until the next boot.

# NOTES

The daemon needs Linux 5.14. It needs root only to resize the pool: any user can
run it on pages set aside with *hugeadm*(8) or on the kernel's command line.

Instances are charged to the daemon's cgroup, leased or not, and never to a
client's. Where cgroup2 is mounted with *memory_hugetlb_accounting*, as by
systemd 259 and later, they count against *MemoryMax=* and *MemoryHigh=* of the
daemon's unit and slice. The daemon refuses a file that such a limit can't hold.

# SEE ALSO

*hugeslab*(1), *hugeslab.toml*(5), _/usr/share/doc/hugeslab/operations.md.gz_
