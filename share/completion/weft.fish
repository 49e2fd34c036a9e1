# Completion of weft for fish. The command knows the words; where it has none, files are offered.

function __weft_offers
    set -l words (commandline --tokenize --cut-at-cursor --current-process)
    set -l typed (commandline --cut-at-cursor --current-token)
    command $words[1] --complete $words[2..] "$typed" 2>/dev/null
end

complete --command weft --no-files --condition 'count (__weft_offers)' --arguments '(__weft_offers)'
