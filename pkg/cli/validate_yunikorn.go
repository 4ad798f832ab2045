package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"muster.dev/muster/pkg/queuefile"
	"muster.dev/muster/pkg/queues"
)

// yunikornDifference is what Muster does in place of the YuniKorn settings that start with a prefix.
type yunikornDifference struct {
	prefix string
	// same is the value, if there is one, under which the two behave alike.
	same    string
	instead string
}

// The first match counts.
var yunikornDifferences = []yunikornDifference{
	{"service.disableGangScheduling", "false", "Muster always starts an application as a gang"},
	{"service.enableConfigHotRefresh", "true", "Muster always applies an edit at once"},
	{"service.placeholder", "", "Muster keeps a gang's room in memory and creates no placeholder pods"},
	{"service.schedulingInterval", "", "Muster schedules when something changes, not on a timer"},
	{"service.volumeBindTimeout", "", "set bindTimeoutSeconds for the VolumeBinding plugin in the scheduler's --config"},
	{"service.", "", "Muster has no such setting"},
	{"admissionController.filtering.generateUniqueAppId", "true", "a pod with no application id is an application of its own"},
	{"admissionController.filtering.defaultQueue", "", "the placement rules choose the queue of a pod that names none"},
	{"admissionController.filtering.", "", "Muster has no webhook: choose the namespaces in the binding of its MutatingAdmissionPolicy"},
	{"admissionController.accessControl.", "", "user.info counts only with --trust-user-info, and Muster's ValidatingAdmissionPolicy decides who may set it"},
	{"admissionController.", "", "Muster has no webhook"},
	{"kubernetes.", "", "set clientConnection in the scheduler's --config"},
	{"log.", "", "use the scheduler's -v and --logging-format"},
}

// checkYuniKorn checks the file that YuniKorn's ConfigMaps give, unless one of ours outranks it, and lists what will differ.
func (v *validation) checkYuniKorn(yunikorn, own manifestConfigMaps) {
	var configMaps []*corev1.ConfigMap
	for _, cm := range yunikorn {
		configMaps = append(configMaps, &cm.ConfigMap)
		v.findings = append(v.findings, cm.faults...)
	}
	settings, line := queuefile.Merge(configMaps...), yunikorn[0].line
	fileKey := settings.YuniKornKey()
	switch file, found := settings[fileKey]; {
	case len(own) > 0:
		v.add(queues.SeverityNote, line, fmt.Sprintf("YuniKorn's ConfigMaps are not read while %s exists", own[0].Name))
	case found:
		v.checkSetting(file, yunikorn.valueOf(file))
	default:
		v.add(queues.SeverityWarning, line, fmt.Sprintf("YuniKorn's ConfigMaps have no key %s, so each namespace gets an unlimited queue", fileKey))
		v.trees = append(v.trees, validatedTree{yunikorn[0].Name, queues.Default()})
	}
	v.add(queues.SeverityNote, line, "Muster reads YuniKorn's ConfigMaps only in its own namespace, and only with --scheduler-name=yunikorn")
	v.add(queues.SeverityNote, line, "YuniKorn's webhook names the scheduler on each pod and stamps user.info; jobs that rely on that need Muster's MutatingAdmissionPolicy")
	v.add(queues.SeverityNote, line, "without --trust-user-info, the user in ACLs, filters and limits is the pod's service account")

	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if key == fileKey || key == "service.policyGroup" {
			continue
		}
		difference := yunikornDifference{instead: "Muster reads only " + fileKey}
		if i := slices.IndexFunc(yunikornDifferences, func(d yunikornDifference) bool { return strings.HasPrefix(key, d.prefix) }); i >= 0 {
			difference = yunikornDifferences[i]
		}
		if value := settings[key].ConfigMap.Data[key]; difference.same == "" || !strings.EqualFold(value, difference.same) {
			v.add(queues.SeverityNote, yunikorn.valueOf(settings[key]).Line, key+" is not acted on: "+difference.instead)
		}
	}
}
