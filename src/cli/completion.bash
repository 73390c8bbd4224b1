# shellcheck shell=bash
# bash completion for hugeslab(1)

_hugeslab_arenas() {
    local file=${HUGESLAB_CONFIG:-/etc/hugeslab/hugeslab.toml} i
    for ((i = 2; i < cword - 1; i++)); do
        [[ ${words[i]} == @(-c|--config) ]] && file=${words[i + 1]}
        [[ ${words[i]} == --config=* ]] && file=${words[i]#*=}
    done
    "${words[0]}" check --config "${file/#\~\//$HOME/}" 2>/dev/null |
        sed -n 's/^arena \([^:]*\):.*/\1/p'
}

_hugeslab_pids() {
    grep -ls ' /memfd:hugeslab' /proc/[0-9]*/maps | cut -d/ -f3
}

_hugeslab() {
    local cur prev words cword choices i
    # shellcheck disable=SC2034  # set by _init_completion
    local split
    _init_completion -s || return

    # From its name on, the words belong to the program.
    if [[ ${words[1]} == @(compare|run|size) ]]; then
        for ((i = 2; i <= COMP_CWORD; i++)); do
            case ${COMP_WORDS[i - 1]} in
                --) ;;
                --profile) [[ ${COMP_WORDS[i]} == @(=|-*|[0-9]*|off) ]] && continue ;;
                -c | --config | -a | --arena | -s | --size | -p | --process | --headroom | =) continue ;;
                --against | --rounds | --load | --ready | --metric | --timeout | --report) continue ;;
                *) [[ ${COMP_WORDS[i]} == -* ]] && continue ;;
            esac
            _command_offset "$i"
            return
        done
    fi

    case $prev in
        -c | --config) _filedir toml; return ;;
        -o | --output | -f | --flame | --since | --report) _filedir; return ;;
        -s | --size | -p | --process | --headroom | -n | --interval | --seconds | --top | --depth) return ;;
        --rounds | --load | --ready | --metric | --timeout) return ;;
        --against)
            [[ $cur == */* ]] && _filedir && return
            choices='as-is glibc jemalloc mimalloc tcmalloc hugeslab'
            ;;
        --by) choices='inuse_space inuse_objects alloc_space alloc_objects pinned_space' ;;
        -a | --arena) choices=$(_hugeslab_arenas) ;;
        *)
            case $cword:${words[1]}:$cur in
                1:*) choices='compare run check doctor status metrics size profile --help --version' ;;
                *:compare:*)
                    choices='--config --arena --size --against --rounds --load --ready --metric
                        --timeout --json --report --help --'
                    ;;
                *:run:*) choices='--config --arena --size --profile --strict --checked --help --' ;;
                *:check:*) choices='--config --help' ;;
                *:doctor:*) choices='--config --json --help' ;;
                *:status:-*) choices='--config --json --watch --interval --help' ;;
                *:metrics:-*) choices='--config --output --help' ;;
                *:profile:-*) choices='--output --flame --since --seconds --start --every --stop --debuginfod --by --top --depth --help' ;;
                *:status:* | *:metrics:* | *:profile:*) choices=$(_hugeslab_pids) ;;
                *:size:*) choices='--config --arena --process --headroom --help --' ;;
            esac
            ;;
    esac
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$cur")
}

complete -F _hugeslab hugeslab
