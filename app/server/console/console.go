// Package console serves the web console: static files, embedded in the binary, that use only the public API.
package console

import (
	"errors"
	"net/http"
	"path"
	"regexp"
	"strings"

	"github.com/klauspost/compress/gzhttp"
)

// Options configure the console. The tags make them command-line flags.
type Options struct {
	MapTiles  TileURL `placeholder:"URL" help:"Tile URL for the console's maps, as https://HOST/{z}/{x}/{y}.png. Tile requests reveal the viewed areas to that host. Default: none."`
	MapCredit string  `placeholder:"TEXT" help:"The attribution that the tiles' licence requires."`
}

// TileURL is a map tile URL template that contains {z}, {x} and {y}. The zero value disables tiles.
type TileURL struct{ template, origin string }

// The origin is inserted into the Content-Security-Policy header, so only a plain host and port may match.
var tileURLPattern = regexp.MustCompile(`^(https?://[A-Za-z0-9.-]+(?::\d+)?)/\S+$`)

// UnmarshalText parses and validates a tile URL template.
func (t *TileURL) UnmarshalText(text []byte) error {
	url := string(text)
	parts := tileURLPattern.FindStringSubmatch(url)
	if url == "" {
		*t = TileURL{}
		return nil
	}
	if parts == nil || !strings.Contains(url, "{z}") || !strings.Contains(url, "{x}") || !strings.Contains(url, "{y}") {
		return errors.New("invalid tile URL: expected https://HOST/{z}/{x}/{y}.png, with one fixed host and no credentials")
	}
	*t = TileURL{url, parts[1]}
	return nil
}

func (o Options) buildContentSecurityPolicy() string {
	return strings.TrimSpace("default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; " +
		"frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'; img-src 'self' " + o.MapTiles.origin)
}

// NewHandler serves the console at / and /assets/, and passes every other request to api. The files contain no data, so they require no API
// key.
func NewHandler(api http.Handler, o Options) http.Handler {
	files, policy := o.buildFiles(), o.buildContentSecurityPolicy()
	// Some systems' MIME tables have the wrong type for .js, and browsers then reject the script.
	mediaTypes := map[string]string{"": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
	serve := gzhttp.GzipHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Type", mediaTypes[path.Ext(r.URL.Path)]+"; charset=utf-8")
		header.Set("Content-Security-Policy", policy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "strict-origin") // tile servers require a Referer; send only the origin
		if header.Set("Cache-Control", "max-age=31536000, immutable"); r.URL.Path == "/" {
			header.Set("Cache-Control", "no-cache")
		}
		_, _ = w.Write(files[r.URL.Path]) // Write fails only if the client has disconnected
	}))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, isConsoleFile := files[r.URL.Path]; isConsoleFile && (r.Method == http.MethodGet || r.Method == http.MethodHead) {
			serve(w, r)
		} else {
			api.ServeHTTP(w, r)
		}
	})
}
