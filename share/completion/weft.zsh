#compdef weft
# Completion of weft for zsh. The command knows the words; where it has none, files are offered.

local -a offered suffix
offered=(${(f)"$(${~words[1]} --complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
if (($#offered)); then
    [[ ${offered[1]%%$'\t'*} == *= ]] && suffix=(-S '')
    offered=("${(@)offered/$'\t'/:}")
    _describe weft offered "${suffix[@]}"
else
    compset -P 1 '*='
    _files
fi
