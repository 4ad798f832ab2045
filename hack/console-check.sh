#!/bin/sh
# Checks the console's JSDoc types. This needs Node.js; building the console does not.
set -eu
cd "$(dirname "$0")/.."
exec npx --yes --package typescript@7.1.2 tsc --project pkg/console/tsconfig.json
