# shellcheck shell=bash
# Sourced by the other scripts: puts the servers on PATH, and installs those that are missing.

# Outside the checkout, because Postgres runs as nobody when the caller is root.
conda_tools="/var/tmp/websub-hub-tools-$(id -u)"

extend_path() {
    local folder
    for folder in $(printf '%s\n' /usr/lib/postgresql/*/bin /usr/pgsql-*/bin /opt/homebrew/opt/postgresql*/bin | sort -rV) \
        /usr/sbin /usr/local/sbin /opt/homebrew/sbin; do
        if [ -d "$folder" ]; then PATH="$PATH:$folder"; fi
    done
    if [ -O "$conda_tools" ]; then PATH="$PATH:$conda_tools/bin:$conda_tools/sbin"; fi
}

apt_install() {
    local sudo=()
    command -v apt-get >/dev/null || return 1
    if [ "$(id -u)" != 0 ]; then
        sudo=(sudo -n)
        "${sudo[@]}" true 2>/dev/null || return 1
    fi
    "${sudo[@]}" apt-get update -qq &&
        "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@"
}

conda_install() {
    local verb=create
    command -v micromamba >/dev/null || return 1
    if [ -d "$conda_tools/conda-meta" ]; then verb=install; fi
    micromamba "$verb" -q -y -p "$conda_tools" --override-channels -c conda-forge "$@"
}

# Installs the arrays from_pypi and from_npm into a folder, unless they are there, and puts them on PATH.
install_libraries() {
    local folder=$1
    # A virtual environment stops working when its folder moves, so the folder is part of the stamp.
    # shellcheck disable=SC2154
    local stamp="$PWD ${from_pypi[*]} ${from_npm[*]}"
    if [ "$(cat "$folder/installed" 2>/dev/null)" != "$stamp" ]; then
        python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
        python3 -m venv --clear "$folder"
        "$folder/bin/pip" install -q "${from_pypi[@]}"
        npm install --prefix "$folder" --loglevel error --no-audit --no-fund --no-package-lock --ignore-scripts "${from_npm[@]}"
        echo "$stamp" >"$folder/installed"
    fi
    PATH="$PWD/$folder/bin:$PWD/$folder/node_modules/.bin:$PATH"
}

# Each argument is program:debian-package:conda-forge-package. Either package may be empty.
require() {
    local need program debian conda programs=() debians=() condas=() only_condas=()
    extend_path
    for need in "$@"; do
        IFS=: read -r program debian conda <<<"$need"
        if ! command -v "$program" >/dev/null; then
            programs+=("$program")
            if [ -z "$debian" ]; then only_condas+=("$conda") && continue; fi
            debians+=("$debian")
            if [ -n "$conda" ]; then condas+=("$conda"); fi
        fi
    done
    [ ${#programs[@]} -gt 0 ] || return 0
    echo "Installing ${programs[*]}" >&2
    if [ ${#debians[@]} -gt 0 ]; then
        apt_install "${debians[@]}" >&2 || { [ ${#condas[@]} -gt 0 ] && conda_install "${condas[@]}" >&2; } || true
    fi
    if [ ${#only_condas[@]} -gt 0 ]; then conda_install "${only_condas[@]}" >&2 || true; fi
    extend_path
    for program in "${programs[@]}"; do
        if ! command -v "$program" >/dev/null; then
            echo "$program is missing, and could not be installed." >&2
            if [ ${#debians[@]} -gt 0 ]; then echo "On Debian or Ubuntu, run: sudo apt-get install ${debians[*]}" >&2; fi
            echo "Or install these programs and put them on PATH: ${programs[*]}" >&2
            exit 1
        fi
    done
}
