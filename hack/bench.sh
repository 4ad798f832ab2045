#!/bin/sh
# Plays scenarios against Muster, the stock kube-scheduler and the floor, and prints one table.
#
#   hack/bench.sh                                    the speed scenarios, three runs each
#   hack/bench.sh wide                               another folder of test/referee/scenarios
#   hack/bench.sh --runs=1 --dialects=floor,muster backlog spread my.yaml
#
# Flags take the form --name=value; `bin/muster-sandbox bench --help` lists them. Run nothing else meanwhile.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
scenarios=$root/test/referee/scenarios
bin=$root/.cache/bin

named=false
for argument; do
	shift
	case $argument in
	-*) ;;
	*)
		named=true
		for known in "$scenarios/$argument" "$scenarios"/*/"$argument.yaml"; do
			if [ -e "$known" ]; then argument=$known; fi
		done
		;;
	esac
	set -- "$@" "$argument"
done
$named || set -- "$@" "$scenarios/speed"

echo "Building the schedulers and the sandbox. The first time takes 5 to 10 minutes." >&2
go build -C "$root" -buildvcs=false -ldflags=-w -o "$bin/" \
	./cmd/muster-scheduler ./cmd/muster-sandbox ./test/referee/floor k8s.io/kubernetes/cmd/kube-scheduler
exec "$bin/muster-sandbox" bench "$@"
