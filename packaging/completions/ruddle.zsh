#compdef ruddle
# Commands and flags come from `ruddle --help`, so they are always this version's.
if ((CURRENT == 2)); then
  compadd -- $(ruddle --help | sed -n 's/^  \([a-z-]*\) .*/\1/p')
elif [[ $PREFIX == -* ]]; then
  compadd -- $(ruddle "$words[2]" --help 2>/dev/null | sed -n 's/^  \(-[^ ]*\).*/\1/p' | tr , '\n')
else
  _files
fi
