package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"spoor/store/journal"
)

// version is set by the linker in releases. If it is empty, the build info's module version is used.
var version string

type versionCommand struct{}

func (*versionCommand) Run(s *session) error {
	info := struct {
		Version  string `json:"version"`
		Format   int    `json:"store_format"`
		Go       string `json:"go"`
		Platform string `json:"platform"`
	}{version, journal.Format, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
	if build, ok := debug.ReadBuildInfo(); ok && info.Version == "" {
		info.Version = build.Main.Version
	}
	return s.printResult(info, func(p *textTable) {
		p.writeRow(fmt.Sprintf("spoor %s (store format %d, %s, %s)", info.Version, info.Format, info.Go, info.Platform))
	})
}

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

// Run prints a script that makes the shell invoke spoor for completions, with the command line in COMP_LINE.
func (c *completionCommand) Run(s *session) error {
	const bash = "complete -o default -C spoor spoor\n"
	script := map[string]string{
		"bash": bash,
		"zsh":  "autoload -U +X bashcompinit && bashcompinit\n" + bash,
		"fish": "complete -c spoor -a '(env COMP_LINE=(commandline -cp) spoor)'\n",
	}[c.Shell]
	if s.json {
		return s.printJSON(map[string]string{"script": script})
	}
	_, err := fmt.Fprint(s.out, script)
	return err
}
