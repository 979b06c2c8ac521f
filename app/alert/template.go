package alert

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// template renders a request body from a Notice. Substituted values are always escaped.
type template struct {
	text        string // the template source; if empty, the Notice is sent as JSON
	mediaType   string
	escape      func(string) string
	isDingTalk  bool
	defaultRate string // the service's documented rate limit
}

var placeholderPattern = regexp.MustCompile(`\{\{\s*(\w+)\s*\}\}`)

func escapeJSON(text string) string {
	quoted := encodeJSON(text)
	return string(quoted[1 : len(quoted)-1])
}

func loadTemplate(name string) (*template, error) {
	t := &template{mediaType: "application/json", escape: escapeJSON}
	switch extension := filepath.Ext(name); {
	case name == "":
	case name == "slack":
		// Escape Slack's markup characters, with which an event's value could inject a link or mention.
		markupEscaper := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
		t.text, t.escape = `{"text":"{{message}}","mrkdwn":false}`, func(text string) string { return escapeJSON(markupEscaper.Replace(text)) }
		t.defaultRate = "1/s"
	case name == "dingtalk":
		t.text, t.isDingTalk, t.defaultRate = `{"msgtype":"text","text":{"content":"{{message}}"}}`, true, "20/m"
	case extension != ".json" && extension != ".form":
		return nil, fmt.Errorf("invalid --notify-template: expected slack, dingtalk, or a .json or .form file, got the extension %.20q", extension)
	default:
		text, err := os.ReadFile(name)
		if err != nil {
			return nil, err
		}
		if t.text = strings.TrimSpace(string(text)); extension == ".form" {
			t.mediaType, t.escape = "application/x-www-form-urlencoded", url.QueryEscape
		}
		return t, t.validate(extension == ".json")
	}
	return t, nil
}

func (t *template) validate(isJSON bool) error {
	for _, match := range placeholderPattern.FindAllStringSubmatch(t.text, -1) {
		if _, ok := new(Notice).getField(match[1]); !ok {
			return fmt.Errorf("unknown template placeholder %s: expected key, rule, label, change, version, entity, time or message", match[0])
		}
	}
	// The substitute x is valid JSON only inside a string, where an escaped value cannot alter the structure.
	if t.text == "" || isJSON && decodeJSON([]byte(placeholderPattern.ReplaceAllString(t.text, "x")), new(any)) != nil {
		return fmt.Errorf("invalid --notify-template of %d bytes: a template must be non-empty, and a .json template must be valid JSON with each {{…}} inside a string", len(t.text))
	}
	return nil
}

func (n *Notice) getField(name string) (value string, ok bool) {
	defaultMessage := fmt.Sprintf("%s is true for %s at %s", n.Rule, n.Entity, n.Time)
	if n.Label != "" {
		defaultMessage = fmt.Sprintf("%s %s %s at %s", n.Entity, n.Change, n.Label, n.Time)
	}
	value, ok = map[string]string{
		"key": n.Key, "rule": n.Rule, "version": strconv.Itoa(n.Version), "entity": n.Entity, "time": n.Time.String(),
		"label": n.Label, "change": n.Change, "message": cmp.Or(n.Message, defaultMessage),
	}[name]
	return value, ok
}

func (t *template) renderBody(n *Notice) []byte {
	if t.text == "" {
		return encodeJSON(n)
	}
	return []byte(placeholderPattern.ReplaceAllStringFunc(t.text, func(match string) string {
		value, _ := n.getField(strings.TrimSpace(strings.Trim(match, "{}")))
		return t.escape(value)
	}))
}
