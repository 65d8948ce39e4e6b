# shellcheck shell=bash
# What the examples' run.sh scripts share. Each works on a copy, with a SPRAG_HOME of its own.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -R "$(dirname "$0")" "$work/stack"
cd "$work/stack"
export SPRAG_HOME=$work/home CHECKPOINT_DISABLE=1
unset SPRAG_URL SPRAG_KEY

say() { printf '\n# %s\n' "$*"; }

# step CODE COMMAND...: shows a command, runs it, and checks its exit code.
step() {
  local wanted=$1 code=0 shown='$' word
  shift
  for word; do
    [[ $word =~ ^[[:alnum:]./,-]+$ ]] || word=${word@Q}
    shown+=" $word"
  done
  echo "$shown"
  "$@" || code=$?
  [ "$code" = "$wanted" ] || { echo "Expected exit code $wanted, and got $code." >&2; exit 1; }
}
