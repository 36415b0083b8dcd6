# Commands and flags come from `ruddle --help`, so they are always this version's.
function __ruddle_flags
    ruddle (commandline -opc)[2] --help 2>/dev/null | string replace -rf '^  (-\S+).*' '$1' | string split ,
end
complete -c ruddle -f -n __fish_use_subcommand -a "(ruddle --help | string replace -rf '^  (\S+) +' '\$1'\t)"
complete -c ruddle -f -n 'not __fish_use_subcommand; and string match -q -- "-*" (commandline -ct)' -a '(__ruddle_flags)'
