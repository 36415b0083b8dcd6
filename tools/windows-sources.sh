#!/usr/bin/env bash
# Gathers what the Windows build needs of other libraries into a folder: links to this system's headers, and the
# source packages of the same versions. It needs apt, but not root.
set -euo pipefail

mkdir -p "${1:?usage: windows-sources.sh FOLDER}"
cd "$1"
packages=$(dpkg-query --show --showformat '${source:Package}=${source:Version}\n' \
  libpcre2-dev libutf8proc-dev libyaml-cpp-dev libzstd-dev)
[[ $(cat complete 2>/dev/null) != "$packages" ]] || exit 0

rm -rf apt complete include
mkdir -p apt/lists/partial apt/empty include
# The system's own repositories, for sources. Lists of its own leave the system's untouched.
# shellcheck disable=SC2016
apt-get indextargets --no-release-info --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' 'Identifier: Packages' |
  grep -E "/(debian|debian-security|ubuntu)/? " | sort --unique >apt/sources.list
options=(--quiet -o "Dir::Etc::SourceList=$PWD/apt/sources.list" -o "Dir::Etc::SourceParts=$PWD/apt/empty"
  -o "Dir::State::Lists=$PWD/apt/lists" -o "Dir::Cache=$PWD/apt" -o "APT::Sandbox::User=$(id -un)")
apt-get "${options[@]}" update
for package in $packages; do
  name=${package%%=*}
  # A superseded version leaves the archive, and a mirror may lack a security update's source.
  for version in "${package#*=}" $(apt-cache "${options[@]}" showsrc "$name" | sed -n 's/^Version: //p' | sort -rV); do
    if (cd apt && apt-get "${options[@]}" source --download-only "$name=$version"); then break; fi
    echo "warning: can't get the source of $name $version; trying another version" >&2
    rm -f apt/"$name"_*.dsc
  done
  rm -rf "$name"
  dpkg-source --no-check --no-copy --extract apt/"$name"_*.dsc "$name" >/dev/null
done
rm -rf apt

# PCRE2's defaults, for building without its configure script.
cp pcre2/src/config.h.generic pcre2/src/config.h
cp pcre2/src/pcre2.h.generic pcre2/src/pcre2.h
cp pcre2/src/pcre2_chartables.c.dist pcre2/src/pcre2_chartables.c
# Only these, as the rest of /usr/include is Linux's.
ln -s /usr/include/{boost,CLI,fmt,nlohmann,pcre2.h,utf8proc.h,xxhash.h,yaml-cpp,zstd.h,zstd_errors.h} include
# GCC 12's std::filesystem::path writes narrow strings as UTF-8, but reads them in the C locale.
mkdir include/bits
sed 's/std::codecvt<wchar_t, char, std::mbstate_t>$/std::codecvt_utf8_utf16<wchar_t>/' \
  "$(x86_64-w64-mingw32-g++-posix -print-file-name=include/c++/bits/fs_path.h)" >include/bits/fs_path.h
echo "$packages" >complete
