package main

import (
	"archive/tar"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEachPlatformPullsItsOwnPrograms(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("DOCKER_CONFIG", dir)
	t.Setenv("HOME", dir)
	for _, file := range []string{"LICENSE", "linux/amd64/muster", "linux/amd64/muster-scheduler", "linux/arm64/muster", "linux/arm64/muster-scheduler"} {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, file)), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, file), []byte(file), 0o600))
	}
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	o := options{programs: dir, license: filepath.Join(dir, "LICENSE"), version: "v1.2.3", out: filepath.Join(dir, "dist", "image.tar"),
		push: strings.TrimPrefix(server.URL, "http://") + "/muster", platforms: []string{"linux/amd64", "linux/arm64"}}
	must(t, run(o))

	tag, err := name.NewTag(o.push + ":v1.2.3")
	must(t, err)
	for _, architecture := range []string{"amd64", "arm64"} {
		image, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: architecture}))
		must(t, err)
		must(t, validate.Image(image))
		config, err := image.ConfigFile()
		must(t, err)
		if config.Architecture != architecture || config.Config.User != user {
			t.Errorf("%s has the config %+v", architecture, config)
		}
		entrypoint := ""
		for files := tar.NewReader(mutate.Extract(image)); ; {
			header, err := files.Next()
			if errors.Is(err, io.EOF) {
				break
			}
			must(t, err)
			if "/"+header.Name == config.Config.Entrypoint[0] && header.Mode&1 != 0 {
				content, err := io.ReadAll(files)
				must(t, err)
				entrypoint = string(content)
			}
		}
		if want := "linux/" + architecture + "/muster-scheduler"; entrypoint != want {
			t.Errorf("%s runs %q, want %s", architecture, entrypoint, want)
		}
	}

	o.push += ":latest"
	if err := run(o); err == nil || !strings.Contains(err.Error(), "with no tag") {
		t.Errorf("with a tag in the repository: got %v", err)
	}
}
