# shellcheck shell=bash
# What the scripts beside it share. They source it from this folder.

# shellcheck disable=SC2034
target=$(cd ../.. && realpath -m "${CARGO_TARGET_DIR:-target}")

install_tools() {
    [[ node_modules/.package-lock.json -nt package-lock.json ]] || npm ci --include=dev --dry-run=false >&2
}
