package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"

	"github.com/alecthomas/kong"
	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"

	"spoor/internal/table"
)

const configFlag = "config"

// configFile resolves flags that neither the command line nor an environment variable sets.
type configFile struct {
	path   string
	values map[string]ast.Node // the settings, keyed by flag name; nil until the file is loaded
}

// Validate implements kong.Resolver. load has already checked the setting names.
func (*configFile) Validate(*kong.Application) error { return nil }

// Resolve is called by the parser, for each flag that is not on the command line.
func (f *configFile) Resolve(parsed *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
	if f.values == nil {
		if err := f.load(parsed); err != nil {
			return nil, configError{fmt.Errorf("%s: %w", f.path, err)}
		}
	}
	node := f.values[flag.Name]
	if node == nil || slices.ContainsFunc(flag.Envs, func(name string) bool { return os.Getenv(name) != "" }) {
		return nil, nil
	}
	value, err := toFlagValue(node, flag)
	if err != nil {
		return nil, configError{fmt.Errorf("%s: %s %w", f.path, flag.Name, err)}
	}
	return value, nil
}

// configError is a distinct type because the parser would attribute the error to the flag being resolved.
type configError struct{ error }

func (f *configFile) load(parsed *kong.Context) error {
	f.values = map[string]ast.Node{}
	for _, flag := range parsed.Model.Flags {
		if flag.Name == configFlag {
			f.path, _ = parsed.FlagValue(flag).(string)
		}
	}
	if f.path == "" {
		return nil
	}
	text, err := os.ReadFile(f.path)
	if err != nil {
		return errors.Unwrap(err)
	}
	var values map[string]ast.Node
	documents := yaml.NewDecoder(table.DecodeText(bytes.NewReader(text)))
	if err := documents.Decode(&values); err != nil && !errors.Is(err, io.EOF) {
		return errors.New(yaml.FormatError(err, false, false)) // omit the source excerpt, which may contain a password
	}
	if !errors.Is(documents.Decode(new(any)), io.EOF) {
		return errors.New("expected one document in the YAML file, found several")
	}
	known := map[string]bool{}
	err = kong.Visit(parsed.Model, func(node kong.Visitable, next kong.Next) error {
		if flag, ok := node.(*kong.Flag); ok && flag.Name != configFlag && flag.Name != "help" {
			known[flag.Name] = true
		}
		return next(nil)
	})
	for name, value := range values {
		if f.values[name] = value; !known[name] {
			err = errors.Join(err, fmt.Errorf("unknown setting %.40q: expected a flag name, such as cache-mb", name))
		}
	}
	return err
}

// toFlagValue returns a setting's source text, so that YAML does not convert 0123 to 83.
func toFlagValue(node ast.Node, flag *kong.Flag) (any, error) {
	switch node := node.(type) {
	case *ast.NullNode:
		return nil, nil
	case *ast.SequenceNode:
		if !flag.IsSlice() {
			return nil, fmt.Errorf("cannot be a list (line %d)", node.GetToken().Position.Line)
		}
		texts, err := getScalarTexts(node.Values...)
		if flag.Tag.Sep != -1 {
			return kong.JoinEscaped(texts, flag.Tag.Sep), err
		}
		list := make([]any, len(texts))
		for i := range texts {
			list[i] = texts[i]
		}
		return list, err
	case *ast.MappingNode:
		if !flag.IsMap() {
			return nil, fmt.Errorf("cannot be a mapping (line %d)", node.GetToken().Position.Line)
		}
		pairs := map[string]any{}
		for _, pair := range node.Values {
			texts, err := getScalarTexts(pair.Key, pair.Value)
			if err != nil {
				return nil, err
			}
			pairs[texts[0]] = texts[1]
		}
		return pairs, nil
	}
	texts, err := getScalarTexts(node)
	return cmp.Or(texts...), err
}

func getScalarTexts(nodes ...ast.Node) (texts []string, err error) {
	for _, node := range nodes {
		switch node.(type) {
		case *ast.StringNode, *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode:
			texts = append(texts, node.GetToken().Value)
		default:
			return nil, errors.New("must contain only strings, numbers or booleans")
		}
	}
	return texts, nil
}

type logFlags struct {
	LogFormat string `default:"text" enum:"text,json" help:"Format of logs on standard error: text or json."`
	LogLevel  string `default:"info" enum:"debug,info,warn,error" help:"debug, info, warn or error. debug logs every request."`
}

func (f logFlags) newLogger(w io.Writer) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(f.LogLevel)) // the parser has already validated LogLevel
	if f.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(w, &slog.HandlerOptions{Level: level}))
	}
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level}))
}
