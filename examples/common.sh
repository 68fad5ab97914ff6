# Shared by the examples: finds the shell, and moves to an empty directory that goes at the end.
# Set SKEP to use a `skep` that is already built.

examples=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

if [ -z "${SKEP:-}" ]; then
    SKEP=$(cargo build --manifest-path "$examples/../Cargo.toml" -p skep-cli --bin skep \
        --message-format json-render-diagnostics | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
fi
SKEP=$(command -v "$SKEP")
[[ $SKEP == /* ]] || SKEP=$PWD/$SKEP

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export SKEP_WAREHOUSE=warehouse
