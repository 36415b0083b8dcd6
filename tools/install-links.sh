#!/usr/bin/env bash
# Puts links with the names of llama.cpp's programs beside the `ruddle` in a folder. It replaces nothing.
set -euo pipefail

folder=${1:?usage: install-links.sh FOLDER}
names=(llama-server llama-cli llama-bench llama-perplexity llama-quantize)
if [[ ! -x $folder/ruddle ]]; then
  echo "error: there is no $folder/ruddle; run \`make install\` first" >&2
  exit 1
fi
for name in "${names[@]}"; do
  link=$folder/$name
  if [[ (-e $link || -L $link) && ! $link -ef $folder/ruddle ]]; then
    echo "error: $link is another program; move it away, or use another PREFIX" >&2
    exit 1
  fi
done
for name in "${names[@]}"; do
  [[ -e $folder/$name ]] || ln -s -- ruddle "$folder/$name"
done
echo "Linked ${names[*]} to $folder/ruddle" >&2
