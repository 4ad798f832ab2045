// Command image packs programs that are already built into a multi-platform image, with no Docker engine.
// It is a module of its own, so that its dependencies cannot move those of Kubernetes.
package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// user is a number, so that a kubelet can tell that it is not root. The Dockerfile has the same.
const user = "65532:65532"

type options struct {
	programs, license, version, out, push string
	platforms                             []string
}

func main() {
	var o options
	flag.StringVar(&o.programs, "programs", "", "a folder that holds OS/ARCH/muster-scheduler and OS/ARCH/muster")
	flag.StringVar(&o.license, "license", "", "the licence file")
	flag.StringVar(&o.version, "version", "", "the image's tag")
	flag.StringVar(&o.out, "out", "", "the OCI archive to write")
	flag.StringVar(&o.push, "push", "", "a repository to push to, with the credentials of `docker login`")
	flag.Parse()
	o.platforms = flag.Args()
	if err := run(o); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(o options) error {
	if len(o.platforms) == 0 {
		return errors.New("name at least one platform, such as linux/amd64")
	}
	index := mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	for _, text := range o.platforms {
		platform, err := v1.ParsePlatform(text)
		if err != nil {
			return err
		}
		image, err := build(o, platform)
		if err != nil {
			return err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	if err := save(index, o.version, o.out); err != nil {
		return err
	}
	fmt.Printf("Wrote %s (%s)\n", o.out, digest)
	if o.push == "" {
		return nil
	}
	// Strict, so that a bare name is not taken for one on Docker Hub.
	tag, err := name.NewTag(o.push+":"+o.version, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("IMAGE must be a registry and a repository with no tag, such as registry.example.com/muster: %w", err)
	}
	if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("pushing %s: %w", tag, err)
	}
	fmt.Printf("Pushed %s. Install it with:\n  helm install muster charts/muster -n muster-system --create-namespace --set image.repository=%s --set-string image.tag=%s\n",
		tag, o.push, o.version)
	return nil
}

// build gives every file the same time and owner, so that the same programs always make the same image.
func build(o options, platform *v1.Platform) (v1.Image, error) {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	dir := filepath.Join(o.programs, platform.OS, platform.Architecture)
	for _, file := range []struct {
		source, name string
		mode         int64
	}{
		{o.license, "LICENSE", 0o444},
		{filepath.Join(dir, "muster"), "muster", 0o555},
		{filepath.Join(dir, "muster-scheduler"), "muster-scheduler", 0o555},
	} {
		content, err := os.ReadFile(file.source)
		if err != nil {
			return nil, err
		}
		if err := archive.WriteHeader(&tar.Header{Name: file.name, Mode: file.mode, Size: int64(len(content)), ModTime: time.Unix(0, 0)}); err != nil {
			return nil, err
		}
		if _, err := archive.Write(content); err != nil {
			return nil, err
		}
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed.Bytes())), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching,
		tarball.WithCompressionLevel(gzip.DefaultCompression))
	if err != nil {
		return nil, err
	}
	scratch := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(scratch, &v1.ConfigFile{OS: platform.OS, Architecture: platform.Architecture, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{User: user, Entrypoint: []string{"/muster-scheduler"}, Labels: map[string]string{
			"org.opencontainers.image.title":    "muster",
			"org.opencontainers.image.version":  o.version,
			"org.opencontainers.image.licenses": "Apache-2.0",
		}}})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layer)
}

// save writes an OCI image layout as one tar file.
func save(index v1.ImageIndex, tag, path string) error {
	dir, err := os.MkdirTemp("", "muster-image-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	named := v1.Descriptor{Annotations: map[string]string{"org.opencontainers.image.ref.name": tag}}
	if _, err := layout.Write(dir, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: index, Descriptor: named})); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(file)
	return errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), file.Close())
}
