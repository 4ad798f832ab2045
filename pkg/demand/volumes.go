package demand

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	volumeutil "k8s.io/kubernetes/pkg/volume/util"
)

// maxTerms bounds the product of a pod's and its volumes' alternatives. A volume that would exceed it is left out.
const maxTerms = 64

// volumes turns a member's volumes into node affinity, since a demand pod cannot name a claim of another namespace.
type volumes struct {
	claims  corelisters.PersistentVolumeClaimLister
	volumes corelisters.PersistentVolumeLister
	classes storagelisters.StorageClassLister
}

func newVolumes(factory informers.SharedInformerFactory) volumes {
	return volumes{
		claims:  factory.Core().V1().PersistentVolumeClaims().Lister(),
		volumes: factory.Core().V1().PersistentVolumes().Lister(),
		classes: factory.Storage().V1().StorageClasses().Lister(),
	}
}

// nodeAffinity is the member's own, narrowed to where its volumes are or could be made.
func (v volumes) nodeAffinity(namespace string, member *corev1.Pod) *corev1.NodeAffinity {
	affinity := &corev1.NodeAffinity{}
	if a := member.Spec.Affinity; a != nil && a.NodeAffinity != nil {
		*affinity = *a.NodeAffinity
	}
	var applied [][]corev1.NodeSelectorTerm
	for i := range member.Spec.Volumes {
		terms := v.reach(namespace, &member.Spec.Volumes[i])
		if len(terms) == 0 || slices.ContainsFunc(applied, func(t []corev1.NodeSelectorTerm) bool { return equality.Semantic.DeepEqual(t, terms) }) {
			continue
		}
		applied = append(applied, terms)
		affinity.RequiredDuringSchedulingIgnoredDuringExecution = both(affinity.RequiredDuringSchedulingIgnoredDuringExecution, terms)
	}
	if affinity.Size() == 0 {
		return nil
	}
	return affinity
}

// reach lists the alternatives for the nodes that can use a volume. It is empty for any node, or when nothing is known.
func (v volumes) reach(namespace string, volume *corev1.Volume) (terms []corev1.NodeSelectorTerm) {
	var spec *corev1.PersistentVolumeClaimSpec
	switch {
	case volume.Ephemeral != nil && volume.Ephemeral.VolumeClaimTemplate != nil:
		spec = &volume.Ephemeral.VolumeClaimTemplate.Spec
	case volume.PersistentVolumeClaim != nil:
		claim, err := v.claims.PersistentVolumeClaims(namespace).Get(volume.PersistentVolumeClaim.ClaimName)
		if err != nil {
			return nil
		}
		spec = &claim.Spec
	default:
		return nil
	}
	if spec.VolumeName != "" {
		bound, err := v.volumes.Get(spec.VolumeName)
		if err != nil || bound.Spec.NodeAffinity == nil || bound.Spec.NodeAffinity.Required == nil {
			return nil
		}
		return bound.Spec.NodeAffinity.Required.NodeSelectorTerms
	}
	class, err := v.class(spec.StorageClassName)
	if err != nil || class == nil {
		return nil
	}
	for _, topology := range class.AllowedTopologies {
		var term corev1.NodeSelectorTerm
		for _, e := range topology.MatchLabelExpressions {
			term.MatchExpressions = append(term.MatchExpressions, corev1.NodeSelectorRequirement{Key: e.Key, Operator: corev1.NodeSelectorOpIn, Values: e.Values})
		}
		terms = append(terms, term)
	}
	return terms
}

func (v volumes) class(name *string) (*storagev1.StorageClass, error) {
	if name == nil {
		return volumeutil.GetDefaultClass(v.classes)
	}
	return v.classes.Get(*name)
}

// both selects the nodes that match the selector and one of the terms.
func both(selector *corev1.NodeSelector, terms []corev1.NodeSelectorTerm) *corev1.NodeSelector {
	if selector == nil {
		return &corev1.NodeSelector{NodeSelectorTerms: terms}
	}
	if len(selector.NodeSelectorTerms)*len(terms) > maxTerms {
		return selector
	}
	product := &corev1.NodeSelector{}
	for _, a := range selector.NodeSelectorTerms {
		for _, b := range terms {
			product.NodeSelectorTerms = append(product.NodeSelectorTerms, corev1.NodeSelectorTerm{
				MatchExpressions: slices.Concat(a.MatchExpressions, b.MatchExpressions),
				MatchFields:      slices.Concat(a.MatchFields, b.MatchFields),
			})
		}
	}
	return product
}
