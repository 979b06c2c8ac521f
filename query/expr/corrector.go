package expr

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"cel.dev/cel-go/common"

	"spoor/query"
)

// token is the bytes [start, end) of an expression.
type token struct {
	text       string
	start, end int
}

var (
	tokenPattern        = regexp.MustCompile(`(?s)//[^\n]*|"(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?|[“”][^“”"\n]*[“”"]?|[‘’][^‘’'\n]*[‘’']?|[\w.]+|&&|\|\||[=!]==|[=!<>]=|=[<>]|<>|\S`)
	closedStringPattern = regexp.MustCompile(`(?s)^(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')$`)
	identifierPattern   = regexp.MustCompile(`^[A-Za-z_][\w.]*$`)

	// replacements has the CEL spelling of tokens, by their lower case.
	replacements = map[string]string{
		"and": "&&", "&": "&&", "or": "||", "|": "||", "=": "==", "===": "==", "!==": "!=", "<>": "!=", "=>": ">=", "=<": "<=",
		"true": "true", "false": "false", "null": "null", "none": "null", "in": "in", "（": "(", "）": ")", "，": ",",
	}
	comparisons      = []string{"==", "!=", "<", "<=", ">", ">=", "in"}
	predeclaredNames = []string{"id", "now", "params", "true", "false", "null", "in", "int", "uint", "double", "bool", "string", "bytes", "list", "map", "type", "null_type", "math", "cel", "google"}
)

func tokenize(source string) (tokens []token) {
	for _, span := range tokenPattern.FindAllStringIndex(source, -1) {
		if text := source[span[0]:span[1]]; !strings.HasPrefix(text, "//") {
			tokens = append(tokens, token{text, span[0], span[1]})
		}
	}
	return tokens
}

// correction is a mistake at a token.
type correction struct {
	token
	message string
	// isSyntax is set if the mistake can make parsing fail, and not only type checking.
	isSyntax bool
}

// corrector rewrites an expression that CEL has rejected, token by token. It corrects common mistakes of SQL and Python programmers.
type corrector struct {
	source string
	params map[string]Param
	tokens []token
	// texts has the corrected text of each token.
	texts       []string
	corrections []correction
}

func newCorrector(source string, params map[string]Param) *corrector {
	c := &corrector{source: source, params: params, tokens: tokenize(source)}
	for i, t := range c.tokens {
		c.texts = append(c.texts, t.text)
		c.correctSpelling(i)
	}
	// The later steps read the operands of each token, so they are quadratic.
	const maxCorrectedTokens = 2000
	if len(c.tokens) <= maxCorrectedTokens {
		spelled := slices.Clone(c.texts)
		for i := range c.tokens {
			c.correctName(spelled, i)
		}
		for i := range c.tokens {
			c.correctNegation(spelled, i)
		}
		c.closeBrackets(spelled)
	}
	slices.SortStableFunc(c.corrections, func(a, b correction) int { return a.start - b.start })
	return c
}

func (c *corrector) addCorrection(index int, isSyntax bool, format string, args ...any) {
	c.corrections = append(c.corrections, correction{c.tokens[index], fmt.Sprintf(format, args...), isSyntax})
}

func (c *corrector) correctSpelling(i int) {
	text := c.texts[i]
	switch replacement := replacements[strings.ToLower(text)]; {
	case replacement != "" && replacement != text:
		c.texts[i] = replacement
		c.addCorrection(i, !identifierPattern.MatchString(replacement) || replacement == "in", "%q is not valid here: write %s", text, replacement)
	case strings.TrimLeft(text, "“”‘’") != text:
		c.texts[i] = strconv.Quote(strings.Trim(text, `“”‘’"'`))
		c.addCorrection(i, true, "%.60s has curly quotes: write %.60s", text, c.texts[i])
	case (text[0] == '"' || text[0] == '\'') && !closedStringPattern.MatchString(text):
		content := strings.TrimRight(text, ")]} ")
		c.texts[i] = content + text[:1] + text[len(content):]
		c.addCorrection(i, true, "the string %.60s is never closed: add a quote", content)
	}
}

// getText returns texts[index], or "" if index is out of range.
func getText(texts []string, index int) string {
	if index < 0 || index >= len(texts) {
		return ""
	}
	return texts[index]
}

// findOperandEnd returns the index after the operand of && or || that starts at texts[start], and whether it is a comparison.
func findOperandEnd(texts []string, start int) (end int, isComparison bool) {
	depth := 0
	for end = start; end < len(texts); end++ {
		switch text := texts[end]; {
		case strings.Contains("([{", text):
			depth++
		case depth == 0 && slices.Contains([]string{"&&", "||", "?", ":", ",", ")", "]", "}"}, text):
			return end, isComparison
		case strings.Contains(")]}", text):
			depth--
		case depth == 0 && slices.Contains(comparisons, text):
			isComparison = true
		}
	}
	return end, isComparison
}

// isDeclared reports whether name is predeclared, or the variable of a macro such as list.all(name, …).
func isDeclared(texts []string, name string) bool {
	root, _, _ := strings.Cut(name, ".")
	for i, text := range texts {
		if text == root && getText(texts, i-1) == "(" && strings.Contains(getText(texts, i-2), ".") && getText(texts, i+1) == "," {
			return true
		}
	}
	return slices.Contains(predeclaredNames, root)
}

// correctName corrects a misspelt function, and a dimension, value or parameter that is written as a variable.
func (c *corrector) correctName(spelled []string, i int) {
	name, previous, next := spelled[i], getText(spelled, i-1), getText(spelled, i+1)
	if !identifierPattern.MatchString(name) || c.texts[i] != name || strings.EqualFold(name, "not") || isDeclared(spelled, name) {
		return
	}
	if next == "(" {
		names := slices.Sorted(maps.Keys(functions))
		if similar := query.FindSimilarName(name, names); similar != "" && similar != name && !slices.Contains([]string{"has", "size", "dyn"}, name) {
			c.texts[i] = similar
			c.addCorrection(i, false, "%q is not a function: write %s; the functions are %s", name, similar, strings.Join(names, ", "))
		}
		return
	}
	quoted := strconv.Quote(name)
	end, _ := findOperandEnd(spelled, i)
	_, isParam := c.params[name]
	switch operand := getText(spelled, i+2); {
	case isParam:
		c.texts[i] = paramPrefix + name
		c.addCorrection(i, false, "%q is a parameter: write %s", name, c.texts[i])
	case functions[name] != nil && next != "," && next != ")":
		c.addCorrection(i, false, "%q is a function; usage: %s", name, functions[name].example)
	case (next == "==" || next == "!=") && end == i+3 && operand != "null" || next == "in" && operand == "[":
		if identifierPattern.MatchString(operand) && !isDeclared(spelled, operand) {
			c.texts[i+2] = strconv.Quote(operand)
		}
		c.texts[i], c.texts[i+1], c.texts[end-1] = "seen("+quoted, ",", c.texts[end-1]+")"
		if next == "!=" {
			c.texts[i] = "!" + c.texts[i]
		}
		c.addCorrection(i, false, "%q is not a variable: write %.200s to test any event, or latest(%[1]q) for the newest value", name, c.joinTexts(i, end))
	case slices.Contains(comparisons, next):
		c.texts[i] = "latest(" + quoted + ")"
		c.addCorrection(i, false, "%q is not a variable: read a dimension with a call, such as latest(%[1]q), max(%[1]q) or sum(%[1]q)", name)
	case previous != "" && (strings.Contains("(,[{:", previous) && strings.Contains(",)]}:", next) || slices.Contains(comparisons, previous)):
		c.texts[i] = quoted
		c.addCorrection(i, false, "%s is not a variable: write a string in quotes, as %s", name, quoted)
	}
}

// correctNegation replaces not by !, which binds more tightly than a comparison.
func (c *corrector) correctNegation(spelled []string, i int) {
	if !strings.EqualFold(spelled[i], "not") {
		return
	}
	if getText(spelled, i+1) == "in" {
		c.addCorrection(i, true, `"not in" is not an operator: write !(VALUE in LIST), or !seen(DIMENSION, LIST)`)
		return
	}
	c.texts[i] = "!"
	if end, isComparison := findOperandEnd(spelled, i+1); isComparison {
		c.texts[i], c.texts[end-1] = "!(", c.texts[end-1]+")"
	}
	c.addCorrection(i, true, "%q is not valid here: write !", spelled[i])
}

// closeBrackets appends the closing bracket of each one that is open at the end.
func (c *corrector) closeBrackets(spelled []string) {
	var openIndexes []int
	for i, text := range spelled {
		if strings.Contains("([{", text) {
			openIndexes = append(openIndexes, i)
		} else if strings.Contains(")]}", text) && len(openIndexes) > 0 {
			openIndexes = openIndexes[:len(openIndexes)-1]
		} else if text != c.tokens[i].text && strings.TrimRight(text, ")]} ") != text { // an unclosed string has the closing brackets
			return
		}
	}
	for _, i := range slices.Backward(openIndexes) {
		closing := string(")]}"[strings.Index("([{", spelled[i])])
		c.texts[len(c.texts)-1] += closing
		c.addCorrection(i, true, "%q is never closed: add %s", spelled[i], closing)
	}
}

// joinTexts returns the corrected tokens [from, to), with the original spacing where it still fits.
func (c *corrector) joinTexts(from, to int) string {
	var joined strings.Builder
	for i := from; i < to; i++ {
		if i > from {
			gap, isChanged := c.source[c.tokens[i-1].end:c.tokens[i].start], c.texts[i] != c.tokens[i].text
			if gap == " " && (isChanged && c.texts[i] == "," || strings.HasPrefix(c.texts[i-1], "!") && strings.EqualFold(c.tokens[i-1].text, "not")) {
				gap = ""
			}
			joined.WriteString(gap)
		}
		joined.WriteString(c.texts[i])
	}
	return joined.String()
}

// buildSuggestion returns the corrected expression, or "" if it is unchanged or does not parse.
func (c *corrector) buildSuggestion() string {
	suggestion := c.source[:c.tokens[0].start] + c.joinTexts(0, len(c.tokens)) + c.source[c.tokens[len(c.tokens)-1].end:]
	sharedParser, err := getParser()
	if err != nil || suggestion == c.source {
		return ""
	}
	if _, parseErrors := sharedParser.Parse(common.NewTextSource(suggestion)); len(parseErrors.GetErrors()) > 0 {
		return ""
	}
	return suggestion
}
