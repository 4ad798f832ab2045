// Package console is the read-only web console: plain ES modules, embedded in the binary, that read the status API
// and make no other request. hack/console-check.sh checks their types.
package console

import (
	"embed"
	"io/fs"
	"net/http"
)

//go:embed web
var files embed.FS

// NewHandler serves the console's files. All its links are relative, so it works behind a path prefix.
func NewHandler() http.Handler {
	web, _ := fs.Sub(files, "web") // fails only for an invalid name
	return http.FileServerFS(web)
}
