package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"html/template"
	"io/fs"
	"path"
	"slices"
)

// The script is served as one bundle, since a browser takes longer to fetch its modules than to render a page.
// `npm run bundle` regenerates it.
//
//go:embed assets/bundle.min.js assets/*.css assets/icon.svg
var assets embed.FS

//go:embed index.html
var indexHTML string

// must panics on err. It is for errors that only an invalid build can cause.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func readAsset(name string) []byte { return must(fs.ReadFile(assets, path.Join("assets", name))) }

// buildFiles returns the served files by URL path: the page, and its script, style sheet and icon.
func (o Options) buildFiles() map[string][]byte {
	files := map[string][]byte{}
	// Each path contains a content hash, so browsers can cache the file indefinitely.
	addFile := func(name string, content []byte) string {
		assetPath := path.Join("assets", fmt.Sprintf("%.6x", sha256.Sum256(content)), name)
		files["/"+assetPath] = content
		return assetPath
	}
	var page bytes.Buffer
	must(0, must(template.New("").Parse(indexHTML)).Execute(&page, map[string]any{
		"Script": addFile("console.js", readAsset("bundle.min.js")),
		"Style":  addFile("console.css", slices.Concat(readAsset("base.css"), readAsset("pages.css"), readAsset("analytics.css"))),
		"Icon":   addFile("icon.svg", readAsset("icon.svg")),
		"Logo":   template.HTML(readAsset("icon.svg")),
		"Tiles":  o.MapTiles.template,
		"Credit": o.MapCredit,
	}))
	files["/"] = page.Bytes()
	return files
}
