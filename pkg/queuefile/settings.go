package queuefile

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"muster.dev/muster/pkg/queues"
)

// Where queue files live.
const (
	DefaultName = "muster-queues"
	Key         = "queues.yaml"

	YuniKornDefaults = "yunikorn-defaults"
	YuniKornConfigs  = "yunikorn-configs"

	gzipSuffix = ".gz"
)

// Setting is one entry of a ConfigMap.
type Setting struct {
	ConfigMap *corev1.ConfigMap
	// Key is as it is stored, with any .gz.
	Key string
}

// Text is the entry's value, unpacked if it is an archive.
func (s Setting) Text() (string, error) {
	packed, binary := s.ConfigMap.BinaryData[s.Key]
	switch {
	case !binary:
		return s.ConfigMap.Data[s.Key], nil
	case !isArchive(s.Key):
		return string(packed), nil
	}
	text, err := gunzip(packed, queues.MaxFileSize)
	if err != nil {
		return "", fmt.Errorf("%s cannot be unpacked: %w: pack a file of at most 1 MiB with gzip", s.Key, err)
	}
	return string(text), nil
}

// Settings holds entries by their key, without any .gz.
type Settings map[string]Setting

// Merge joins ConfigMaps key by key, as YuniKorn does: a later one wins, and within one, binaryData. Nil ones are skipped.
func Merge(configMaps ...*corev1.ConfigMap) Settings {
	settings := Settings{}
	for _, cm := range configMaps {
		if cm == nil {
			continue
		}
		for key := range cm.Data {
			settings[key] = Setting{cm, key}
		}
		for _, key := range slices.Sorted(maps.Keys(cm.BinaryData)) {
			name := key
			if isArchive(key) {
				name = key[:len(key)-len(gzipSuffix)]
			}
			settings[name] = Setting{cm, key}
		}
	}
	return settings
}

// YuniKornKey is the key of the queue file in YuniKorn's ConfigMaps.
func (s Settings) YuniKornKey() string {
	group := ""
	if setting, found := s["service.policyGroup"]; found {
		group, _ = setting.Text()
	}
	return cmp.Or(group, "queues") + ".yaml"
}

// Lacks says that a ConfigMap has no queue file, and names the keys that it has instead.
func Lacks(cm *corev1.ConfigMap) string {
	text := fmt.Sprintf("ConfigMap %s has no key %s", cm.Name, Key)
	if keys := slices.Sorted(maps.Keys(Merge(cm))); len(keys) > 0 {
		text += ", only " + strings.Join(keys[:min(len(keys), 5)], ", ")
	}
	return text + ": put the queue file under that key"
}

func isArchive(key string) bool { return strings.HasSuffix(strings.ToLower(key), gzipSuffix) }

func gunzip(packed []byte, most int64) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(io.LimitReader(reader, most+1))
	if err == nil && int64(len(text)) > most {
		err = fmt.Errorf("it holds more than %d MiB", most>>20)
	}
	return text, err
}

func gzipped(text string) []byte {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	// Writing to memory cannot fail.
	_, _ = io.WriteString(writer, text)
	_ = writer.Close()
	return packed.Bytes()
}
