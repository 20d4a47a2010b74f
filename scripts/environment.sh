# Sourced by the other scripts. Sets $root, and $uv to a uv that it installs in the checkout if need be.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Otherwise every start would compile the checkout and its libraries anew.
unset PYTHONDONTWRITEBYTECODE

find_python() {
  for candidate in python3 python python3.14 python3.13 python3.12 python3.11; do
    "$candidate" -c 'import sys; assert sys.version_info >= (3, 11); print(sys.executable)' 2>/dev/null && return
  done
  echo "harness-host needs Python 3.11 or later on PATH." >&2
  return 2
}

find_uv() {
  python=$(find_python)
  uv=$(command -v uv) && return
  uv=$root/.venv-uv/bin/uv
  [ -x "$uv" ] && return
  echo "Installing uv in .venv-uv ..." >&2
  "$python" -m venv "$root/.venv-uv"
  "$root/.venv-uv/bin/python" -m pip install --quiet --quiet --disable-pip-version-check uv >&2
}

# sync_environment FOLDER ARGS...: `uv sync ARGS` into FOLDER, unless that was done for these project files.
sync_environment() {
  local folder=$root/$1 stamp
  shift
  stamp=$folder/.synced-$( (echo "$root $*"; cat "$root"/pyproject.toml "$root"/plugins/*/pyproject.toml) | git hash-object --stdin)
  [ -f "$stamp" ] && [ -x "$folder/bin/harness" ] && return
  find_uv
  echo "Setting up ${folder#"$root"/} ..." >&2
  UV_PROJECT_ENVIRONMENT=$folder VIRTUAL_ENV= "$uv" sync --quiet --inexact \
    --project "$root" --python "$python" "$@" >&2
  touch "$stamp"
}
