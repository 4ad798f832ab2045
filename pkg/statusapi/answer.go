package statusapi

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"muster.dev/muster/pkg/status"
)

const (
	// cachedAnswers bounds how many answers are kept for one snapshot.
	cachedAnswers = 32
	// worthCompressing is the size from which gzip saves a port-forward more than it costs.
	worthCompressing = 16 << 10
)

// answer is an encoded response, which any number of requests may share.
type answer struct {
	code int
	body []byte
	// etag follows the content, so a page that a new snapshot leaves as it was is not sent again.
	etag       string
	compressed func() []byte
}

func encode(code int, value any) *answer {
	body, err := json.Marshal(value)
	if err != nil {
		return encode(http.StatusInternalServerError, fail(http.StatusInternalServerError, "encoding the answer: %v", err))
	}
	body = append(body, '\n')
	sum := sha256.Sum256(body)
	return &answer{code: code, body: body, etag: fmt.Sprintf(`W/"%x"`, sum[:12]), compressed: sync.OnceValue(func() []byte {
		var out bytes.Buffer
		zip, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed) // the level is valid, and a buffer takes every write
		_, _ = zip.Write(body)
		_ = zip.Close()
		return out.Bytes()
	})}
}

func (a *answer) send(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Vary", "Accept-Encoding")
	if a.code == http.StatusOK {
		header.Set("ETag", a.etag)
		if strings.Contains(r.Header.Get("If-None-Match"), a.etag) {
			w.WriteHeader(http.StatusNotModified)
			return
		}
	}
	body := a.body
	if len(body) >= worthCompressing && acceptsGzip(r) {
		body = a.compressed()
		header.Set("Content-Encoding", "gzip")
	}
	header.Set("Content-Type", "application/json")
	header.Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(a.code)
	_, _ = w.Write(body) // fails only when the client has gone
}

func acceptsGzip(r *http.Request) bool {
	for coding := range strings.SplitSeq(r.Header.Get("Accept-Encoding"), ",") {
		name, weight, weighted := strings.Cut(strings.ReplaceAll(coding, " ", ""), ";q=")
		if name == "gzip" {
			return !weighted || strings.Trim(weight, "0.") != ""
		}
	}
	return false
}

// cache holds the answers worked out from the latest snapshot.
type cache struct {
	mu       sync.Mutex
	snapshot *status.Snapshot
	answers  map[string]func() *answer
}

// get calls render at most once for a snapshot and a key, while there is room. Other callers wait for that one call.
func (c *cache) get(snapshot *status.Snapshot, key string, render func() *answer) *answer {
	c.mu.Lock()
	if c.snapshot != snapshot || len(c.answers) >= cachedAnswers && c.answers[key] == nil {
		c.snapshot, c.answers = snapshot, map[string]func() *answer{}
	}
	once := c.answers[key]
	if once == nil {
		once = sync.OnceValue(render)
		c.answers[key] = once
	}
	c.mu.Unlock()
	return once()
}
