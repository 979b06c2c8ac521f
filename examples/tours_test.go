package examples

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"spoor/app/server/servertest"
)

func TestExampleScriptsPrintExpectedOutput(t *testing.T) {
	for program, tour := range map[string]struct{ command, expectedOutput []string }{
		"python3": {[]string{"python3", "python/tour.py"},
			[]string{"accepted: 3 rejected: []", "latest event: purchase", "timeline: open, purchase", "yet to buy: ['example-2']"}},
		"curl": {[]string{"sh", "curl/tour.sh"},
			[]string{`"accepted":3`, `"latest":["purchase"]`, `"value":"example-1"`, `"members":["example-2"]`, `"result":12.5`}},
	} {
		t.Run(program, func(t *testing.T) {
			if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") != "true" {
				t.Skip(err)
			}
			url, key := servertest.StartServer(t)
			command := exec.CommandContext(t.Context(), tour.command[0], tour.command[1:]...)
			command.Env = append(os.Environ(), "SPOOR_URL="+url, "SPOOR_API_KEY="+key, "no_proxy=127.0.0.1")
			out, err := command.CombinedOutput()
			for _, expected := range tour.expectedOutput {
				if err != nil || !strings.Contains(string(out), expected) {
					t.Fatalf("error %v, expected %s in:\n%s", err, expected, out)
				}
			}
		})
	}
}
