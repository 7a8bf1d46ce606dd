# Sourced by the other scripts: makes .venv if need be, and installs this checkout into it with the given extras.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${FPREV_VENV:-$root/.venv}

install_with() {
  local marker=$venv/.fprev-installed-${1:-core}
  [ -x "$venv/bin/python" ] || "${PYTHON:-python3}" -m venv "$venv"
  # The install is editable, so only a change to the build's own inputs calls for another.
  if [ ! -e "$marker" ] || [ -n "$(find "$root"/{pyproject.toml,CMakeLists.txt,fprev/native} -newer "$marker" -print -quit)" ]; then
    echo "Installing fprev into $venv" >&2
    # Only a small part of the libraries is ever imported, and compiling all of them to bytecode is slow.
    "$venv/bin/python" -m pip install --quiet --no-compile --editable "$root${1:+[$1]}" >&2
    touch "$marker"
  fi
}

install_with_tests() { install_with test; }

# Python itself is not built for the sanitizer, so the runtime must load first. Python also keeps objects at exit.
sanitized() {
  LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 "$@"
}
