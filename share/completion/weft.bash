# shellcheck shell=bash
# Completion of weft for bash. The command knows the words; where it has none, files are offered.

_weft() {
    local line=${COMP_LINE:0:COMP_POINT} words word
    read -ra words <<<"$line"
    [[ $line != *[[:space:]] ]] || words+=("")
    # Bash replaces only what follows an "=", unless it was told otherwise.
    local kept=
    [[ ${words[-1]} != *=* || $COMP_WORDBREAKS != *=* ]] || kept=${words[-1]%%=*}=
    COMPREPLY=()
    while IFS=$'\t' read -r word _; do
        COMPREPLY+=("${word#"$kept"}")
    done < <("${1/#\~\//$HOME/}" --complete "${words[@]:1}" 2>/dev/null)
    [[ ${COMPREPLY[0]-} != *= ]] || compopt -o nospace
}

complete -o default -F _weft weft
