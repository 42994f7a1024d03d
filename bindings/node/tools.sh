# shellcheck shell=bash
# What the scripts beside it share. They source it from this folder.

# shellcheck disable=SC2034
target=$(cd ../.. && realpath -m "${CARGO_TARGET_DIR:-target}")

install_tools() {
    [[ node_modules/.package-lock.json -nt package-lock.json ]] ||
        npm ci --include=dev --ignore-scripts --dry-run=false >&2
}

# Its own install script would download a binary from GitHub. This takes Node's local headers.
build_better_sqlite3() {
    [[ -f node_modules/better-sqlite3/build/Release/better_sqlite3.node ]] ||
        CFLAGS=-O0 CXXFLAGS='-O0 -w' npm_config_nodedir=$(node -p 'path.resolve(process.execPath, "../..")') \
            npm --prefix node_modules/better-sqlite3 run build-release --loglevel=error >/dev/null
}
