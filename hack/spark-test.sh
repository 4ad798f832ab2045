#!/bin/sh
# Runs real Spark against Muster. Arguments go to `go test`.
# It uses $SPARK_HOME, or else installs conda-forge's pyspark into a cache folder, with Java and Python if they are missing.
set -eu
cd "$(dirname "$0")/.."
version=4.1.2
cache=${XDG_CACHE_HOME:-$HOME/.cache}/muster

# install FOLDER ARGUMENT... makes a conda environment, unless an earlier run finished making it.
install() {
	folder=$1
	shift
	[ -e "$folder/.complete" ] && return
	for conda in micromamba mamba conda ""; do
		command -v "$conda" >/dev/null && break
	done
	if [ -z "$conda" ]; then
		echo "Installing $* needs micromamba, mamba or conda. Or set SPARK_HOME, with Java 17 or later and python3 on the PATH." >&2
		exit 1
	fi
	echo "Installing $* into $folder" >&2
	rm -rf "$folder"
	"$conda" create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$@"
	touch "$folder/.complete"
}

if [ -z "${SPARK_HOME:-}" ]; then
	install "$cache/pyspark-$version" --no-deps "pyspark=$version"
	# Where the package lands depends on whether the installer added a Python.
	SPARK_HOME=$(dirname "$(find "$cache/pyspark-$version" -type d -path '*/pyspark/jars' | head -n 1)")
	export SPARK_HOME
fi
if ! "${JAVA_HOME:+$JAVA_HOME/bin/}java" --describe-module java.base 2>/dev/null | grep -Eq '^java.base@(1[7-9]|2[0-4])'; then
	install "$cache/openjdk-17" openjdk=17
	export JAVA_HOME="$cache/openjdk-17/lib/jvm"
fi
if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
	install "$cache/python-3.12" python=3.12
	export PATH="$cache/python-3.12/bin:$PATH"
fi

exec go test -tags spark -count=1 -timeout=30m -v "$@" ./test/spark
