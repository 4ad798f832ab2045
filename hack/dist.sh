#!/bin/sh
# Packs the CLIs that `make dist` built, and the chart, into dist/.
#
#   hack/dist.sh VERSION FOLDER PLATFORM...
#
# Where IMAGE is set, the packed chart names that repository.
set -eu
cd "$(dirname "$0")/.."
version=$1 programs=$2
shift 2
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p dist "$stage/out"

for platform; do
	tar -czf "$stage/out/muster-$version-${platform%/*}-${platform#*/}.tar.gz" -C "$PWD" LICENSE -C "$PWD/$programs/$platform" muster
done

# A chart's version must be semantic, which that of a commit with no tag is not.
case $version in
v[0-9]*.[0-9]*.[0-9]*) chart_version=${version#v} ;;
*) chart_version=0.0.0-g$version ;;
esac
cp -R charts/muster "$stage/muster"
cp LICENSE "$stage/muster"
sed "s|^  repository: \"\"|  repository: \"${IMAGE:-}\"|" charts/muster/values.yaml >"$stage/muster/values.yaml"
helm package "$stage/muster" --version "$chart_version" --app-version "$version" --destination "$stage/out" >/dev/null

(cd "$stage/out" && shasum -a 256 -- *) >dist/SHA256SUMS
mv "$stage/out"/* dist/
cat dist/SHA256SUMS
