# Sourced by the other scripts. `use_environment EXTRAS` makes .venv (or $VENV) on first use, and puts it on the PATH.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

use_environment() {
    local venv="${VENV:-$root/.venv}" extras=$1 python
    local stamp="$venv/installed-$extras"
    if ! cmp -s "$root/pyproject.toml" "$stamp"; then
        echo "Setting up $venv; this happens once." >&2
        if [ ! -x "$venv/bin/pip" ]; then
            for python in ${PYTHON:-python3 python3.13 python3.12 python3.11 python} ""; do
                [ -n "$python" ] || { echo "ipjax needs Python 3.11 or newer; set PYTHON to one." >&2; exit 1; }
                "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
            done
            "$python" -m venv "$venv"
        fi
        "$venv/bin/python" -m pip install --quiet --editable "$root${extras:+[$extras]}" </dev/null >&2
        cp "$root/pyproject.toml" "$stamp"
    fi
    export PATH="$venv/bin:$PATH"
}

# Prints the newest Python of at least 3.12 on the PATH or in pyenv. If there is none, it takes one from conda-forge.
newest_python() {
    local python found
    found=$(for python in python3 python3.{12..19} "$(pyenv root 2>/dev/null)"/versions/3.*/bin/python3; do
        "$python" -c 'import sys; v = sys.version_info; v >= (3, 12) and print(v.minor, sys.executable)' 2>/dev/null || true
    done | sort -n | tail -n 1 | cut -d " " -f 2-)
    if [ -z "$found" ]; then
        command -v micromamba >/dev/null || { echo "This needs Python 3.12 or newer, or micromamba." >&2; return 1; }
        micromamba create --yes --quiet --prefix "$root/.venv-python" --channel conda-forge "python>=3.12" pip >&2
        found="$root/.venv-python/bin/python"
    fi
    echo "$found"
}
