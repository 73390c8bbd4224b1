hugeslab(1)

# NAME

hugeslab - run programs on the hugeslab allocator, and look inside them

# SYNOPSIS

*hugeslab compare* [*-c* _file_] [*-a* _name_] [*-s* _bytes_] [*--against* _rival_]... [*--rounds* _n_] [*--load* _command_ [*--ready* _command_]] [*--metric* _regex_]... [*--timeout* _seconds_] [*--json*] [*--report* _file_] [*--*] _program_ ...++
*hugeslab run* [*-c* _file_] [*-a* _name_] [*-s* _bytes_] [*--profile*[=_bytes_]] [*--strict*] [*--checked*] [*--*] _program_ ...++
*hugeslab check* [*-c* _file_]++
*hugeslab doctor* [*-c* _file_] [*--json*]++
*hugeslab status* [_pid_] [*-c* _file_] [*--json*] [*-w* [*-n* _seconds_]]++
*hugeslab metrics* [_pid_ ...] [*-c* _file_] [*-o* _file_]++
*hugeslab size* [*-c* _file_] [*-a* _name_] [*-p* _text_] [*--headroom* _percent_] [*--*] _program_ ...++
*hugeslab profile* _pid_ [*--start* [*--every* _bytes_]] [*--stop*] [*--debuginfod*] [*-o* _file_] [*-f* _file_] [*--since* _file_ | *--seconds* _seconds_] [*--by* _measure_] [*--top* _n_] [*--depth* _n_]

# COMMANDS

*compare*
	Runs _program_ on hugeslab and on other allocators, in rounds of random order,
	and checks that each served malloc. It reports time, CPU time, page faults,
	start-up time and peak memory. Each difference has a 99% interval and a
	verdict: hugeslab is ahead, is behind, or it is inconclusive, with the rounds
	that would decide. After a crash, a hang or Ctrl-C it ends all that it
	started, and reports the rounds so far.

*run*
	Preloads the allocator and execs _program_. With no file and no arena named,
	the embedded default serves: no daemon, no root, 64 MiB of transparent huge
	pages, growing as needed. It refuses a program that would ignore the
	preload: one that is static, setuid or setgid, has file capabilities or a
	malloc of its own, or is built for another architecture.

*check*
	Validates the file, and prints the pages that it needs per node and core.
	It reserves nothing.

*doctor*
	Examines the kernel's pool, transparent huge pages, rseq, userfaultfd,
	cgroup limits, the daemon, permissions, and whether the file fits this host.
	Each failure comes with its fix. As root, it also tries what each listed
	user may do.

*status*
	Without _pid_, lists the daemon's arenas, instances and clients. With it,
	shows the heap of any process on hugeslab, by node, core and size class, with
	its room, page faults and memory on small pages. It warns of workers that miss
	the arena, and of a lease that is smaller than the file asks for. The
	process is not stopped. This takes the permission that a debugger needs.

*metrics*
	Prints Prometheus text for the daemon and for every process on hugeslab that
	the user may inspect, or for those named.

*size*
	Runs _program_ and all that it starts, lists them, and prints a TOML arena
	for the server and for each that a program opens by name. A server with
	workers gets instances for the old and the new of a reload. With *--config*,
	it prints that file with the new sizes. The program's output goes to standard
	error. End a server with Ctrl-C once it has seen its load.

*profile*
	Shows which call stacks hold the heap of a process, and turns its profiler
	on and off. It reads the process as *status* does. Unless it is to write a
	file, it prints the largest sites. The figures are unbiased estimates from a
	sample; it warns if the process had no room for some of the samples.

# OPTIONS

*-c*, *--config* _file_
	The TOML file. Default: _/etc/hugeslab/hugeslab.toml_.

*-a*, *--arena* _name_
	The arena for malloc; a file's only arena needs no name. *size* adds it if
	there is none such.

*-s*, *--size* _bytes_
	The size of the embedded default, or of a "thp" or "hugetlb" arena, such as
	512M or 1.5G.

*--profile*[=_bytes_]
	Turn the heap profiler on, with a sample in every so many allocated bytes,
	from 1K to 1G. Alone: 512K. "off" overrides the file's *profile*.

*--strict*
	Abort the program, with the cause and the call stack, when an arena first
	grows, spills to another node, fails an allocation or falls back. For CI
	and staging.

*--checked*
	Preload the library that aborts on heap misuse, with a diagnosis.

*--against* _rival_
	What *compare* runs besides hugeslab: as-is, which is the program as it is,
	glibc, jemalloc, mimalloc, tcmalloc, hugeslab, or a library's path. Default:
	as-is, and those of jemalloc, mimalloc and tcmalloc that are installed.

*--rounds* _n_
	How often each contender runs. Default: 10.

*--load* _command_, *--ready* _command_
	The program is a server. Each run starts it, waits until the shell command
	of *--ready* succeeds or else until it listens, times that of *--load*, and
	stops it.

*--metric* [less|more[=_name_]:]_regex_
	Also compare the number in the first group of _regex_, from the last line of
	the load's or the program's output that matches. It may end in ns, us, ms, s,
	k, M or G. Less is better unless it says otherwise.

*--timeout* _seconds_
	A start, run or load that takes longer has hung. Default: a minute for the
	first start and ten for the first run; then ten times the longest so far, and
	20 seconds.

*--report* _file_
	Write one HTML file, with plots of every run.

*--json*
	Print one JSON object; with *--watch*, one per line.

*-w*, *--watch*
	Show the status live, with a bar per node and a map of SuperSlab occupancy.
	*q* quits.

*-n*, *--interval* _seconds_
	The time between frames. Default: 1.

*-o*, *--output* _file_
	For *metrics*, replace _file_ in one step, as node_exporter's textfile
	collector needs. For *profile*, write pprof's gzipped protocol buffer.

*-f*, *--flame* _file_
	Write a flame graph for a browser. Name it .svg or .html.

*--seconds* _seconds_
	Read the profile twice, and give the growth.

*--since* _file_
	Give the growth since *--output* wrote _file_, for the same process.

*--start*, *--every* _bytes_
	Turn the profiler on in a running process, with a sample in every so many
	allocated bytes. Default: 512K. With *--seconds*, report after that time.

*--stop*
	Report, and then turn the profiler off.

*--debuginfod*
	Ask the servers in *DEBUGINFOD_URLS* for debug files that are not here.

*--by* _measure_
	What *profile* ranks and draws: inuse_space (the default), inuse_objects,
	alloc_space, alloc_objects, or pinned_space, the free bytes that a site's
	blocks keep from other sizes.

*--top* _n_, *--depth* _n_
	How many sites to print, and how many frames of each. Default: 10 and 8.

*-p*, *--process* _text_
	What *size* proposes an arena for, by name or by a part of its command line.
	Default: the largest that listens on a socket, or else the largest.

*--headroom* _percent_
	What *size* adds to the peak. Default: 20.

*-h*, *--help*, *--version*
	Print a command's options and examples, or the version.

# ENVIRONMENT

*HUGESLAB_CONFIG*, *HUGESLAB_ARENA*, *HUGESLAB_SIZE*, *HUGESLAB_PROFILE*, *HUGESLAB_STRICT*
	Defaults for *--config*, *--arena*, *--size*, *--profile* and *--strict*,
	and how *run* passes them to the library. *size* ignores them.

*NO_COLOR*
	Turns colour off, which is otherwise used on a terminal.

*HWLOC_XMLFILE*, *HWLOC_SYNTHETIC*
	Describe another machine to *check*.

# EXIT STATUS

0 on success, 1 on failure, 2 for a wrong command line. For *doctor*, a warning
is not a failure.

*run* and *size* exit with the program's status; otherwise 125 if they refuse to
start it, 126 if it can't be run, and 127 if it is not found. The library ends a
program with 78 if its arena can't be had.

*compare* exits with 0 whoever wins, 1 if a run failed, 128 plus the signal that
interrupted it, or 125 to 127 as above.

# EXAMPLES

```
hugeslab compare --size 256M --load 'redis-benchmark -p 7000 -t lpush' \\
    --metric 'more:([0-9.]+) requests per' -- redis-server --port 7000 --save ''
```

```
hugeslab size --arena orders -- ./load-test.sh > orders.toml
sudo hugeslabd --config orders.toml &
sudo hugeslab doctor --config orders.toml
sudo hugeslab run --config orders.toml -- ./server &
sudo hugeslab status --watch $(pidof server)
```

```
hugeslab run --profile -- ./server &
hugeslab profile $(pidof server) --seconds 60
hugeslab profile $(pidof server) --output heap.pb.gz --flame heap.svg
```

# SEE ALSO

*hugeslab.toml*(5), *hugeslabd*(8)
