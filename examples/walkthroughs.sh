#!/usr/bin/env bash
# Runs the scripts in walkthroughs/, each on a fresh warehouse and a fresh copy of their data.
set -euo pipefail
source "$(dirname "$0")/common.sh"

for script in "$examples"/walkthroughs/*.sql; do
    name=$(basename "$script" .sql)
    printf '\n== %s\n' "$name"
    cp -R "$examples/walkthroughs/data" "$name"
    (cd "$name" && "$SKEP" -f "$script")
done
