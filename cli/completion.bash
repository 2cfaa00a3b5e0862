# Completion of `berth` for bash. The commands and options come from its own --help.
# shellcheck shell=bash

_berth_words() {
    local command=${COMP_WORDS[1]} current=$1 previous=$2
    if ((COMP_CWORD == 1)); then
        "${COMP_WORDS[0]}" --help | sed -n 's/^  \([a-z]\+\) .*/\1/p'
        echo --help --version
        return
    fi
    case $previous in
    --format) echo slurm openmpi hydra ;;
    --skip | --only) "${COMP_WORDS[0]}" doctor --help | sed -n 's/.*--skip.*{\(.*\)}.*/\1/p' | tr , ' ' ;;
    -p | --partition) sinfo -h -o %R ;;
    -w | --nodelist) sinfo -h -N -o %N ;;
    --timeout | --verbs-rails | --gpus-per-task) ;;
    *)
        if [[ $current == -* ]]; then
            "${COMP_WORDS[0]}" "$command" --help | sed -n 's/^  \(-.,\)\?\(--[a-z-]*\).*/\2/p'
        elif [[ $command == stacks && $current == *.* ]]; then
            squeue -h --me --steps -o %i
        elif [[ $command == stacks ]]; then
            squeue -h --me --states=running -o %i
        fi
        ;;
    esac
}

_berth() {
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
    # bash makes three words of --format=slurm.
    [[ $current == = ]] && current=
    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}
    mapfile -t COMPREPLY < <(compgen -W "$(_berth_words "$current" "$previous" 2>/dev/null)" -- "$current")
}

# Where there are no words, bash offers files.
complete -o default -F _berth berth
