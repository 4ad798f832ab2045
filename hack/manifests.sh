#!/bin/sh
# Renders the chart into manifests/, or into the folder given.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
out=${1:-$root/manifests}

# render TEMPLATE FILE FLAG...
render() {
	template=$1 file=$out/$2
	shift 2
	text=$(helm template muster "$root/charts/muster" --namespace muster-system \
		--set image.repository=registry.example.com/muster --show-only "templates/$template" "$@")
	mkdir -p "$(dirname "$file")"
	printf '%s\n' '# Generated from charts/muster by "make manifests". Do not edit.' "$text" | sed '/^# Source: /d; /^$/d' >"$file"
}

render rbac.yaml rbac.yaml
render deployment.yaml deployment.yaml
render user-info.yaml user-info/policy.yaml --set userInfo.trust=true
render default-scheduler.yaml default-scheduler/policy.yaml --set defaultScheduler.enabled=true
