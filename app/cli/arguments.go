package cli

import (
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// escapeMinusArguments moves the positional arguments behind "--" if one starts with a minus sign, as the id -4711 does. A single letter
// or a flag's name after the sign is left for the parser to reject, since it is more likely a mistyped flag.
func escapeMinusArguments(model *kong.Application, args []string) []string {
	takesValue := map[string]bool{} // by flag name
	_ = kong.Visit(model, func(node kong.Visitable, next kong.Next) error {
		if flag, ok := node.(*kong.Flag); ok {
			takesValue[flag.Name] = !flag.IsBool() && !flag.IsCounter()
		}
		return next(nil)
	})
	var flags, positionals []string // flags also has the arguments that precede the first escaped one
	for i := 0; i < len(args); i++ {
		arg := args[i]
		name, _, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		_, isFlagName := takesValue[name]
		switch {
		case arg == "--":
			positionals, i = append(positionals, args[i+1:]...), len(args)
		case strings.HasPrefix(arg, "--") && takesValue[name] && !hasValue:
			if i++; i == len(args) {
				return args // the parser reports the missing value
			}
			flags = append(flags, arg, args[i])
		case strings.HasPrefix(arg, "--"), arg != name && strings.HasPrefix(arg, "-") && (isFlagName || len(name) == 1 && name[0] > '9'):
			flags = append(flags, arg)
		case len(positionals) > 0, len(arg) > 1 && arg[0] == '-':
			positionals = append(positionals, arg)
		default:
			flags = append(flags, arg)
		}
	}
	if len(positionals) == 0 {
		return args
	}
	return slices.Concat(flags, []string{"--"}, positionals)
}
