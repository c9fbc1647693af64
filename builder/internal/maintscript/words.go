package maintscript

import (
	"archive/tar"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/kiln/kiln/layers/tree"
)

// environ shows a shell's variables to the package expand.
type environ struct{ *shell }

func (e environ) Get(name string) expand.Variable {
	value, set := e.vars[name]
	n, err := strconv.Atoi(name)
	switch user, isHome := strings.CutPrefix(name, "HOME "); {
	case name == "@" || name == "*":
		return expand.Variable{Set: true, Kind: expand.Indexed, List: append([]string{}, e.args...)}
	case name == "0":
		value, set = e.name, true
	case err == nil && n > 0 && n <= len(e.args):
		value, set = e.args[n-1], true
	case name == "#":
		value, set = strconv.Itoa(len(e.args)), true
	case name == "?" && e.last != unsure:
		value, set = strconv.Itoa(int(e.last)), true
	case name == "$":
		value, set = "1", true
	case name == "PWD":
		value, set = e.dir, true
	case isHome:
		// Left unset, it would be looked up among the build machine's users.
		value, set = "~"+user, true
		if u := e.Accounts.Users.Find(user); u != nil {
			value = u.Home
		}
	case !set && slices.Contains([]string{"?", "!", "RANDOM", "HOSTNAME"}, name):
		value, set = unknown, true
	}
	if !set {
		return expand.Variable{}
	}
	return expand.Variable{Set: true, Kind: expand.String, Str: value}
}

func (environ) Each(func(string, expand.Variable) bool) {}

func (e environ) Set(name string, v expand.Variable) error {
	if e.vars[name] = v.String(); len(v.Str) > maxText {
		e.vars[name] = unknown
	}
	return nil
}

func (sh *shell) config() *expand.Config {
	return &expand.Config{
		Env: environ{sh},
		CmdSubst: func(w io.Writer, c *syntax.CmdSubst) (err error) {
			var text string
			text, sh.last = sh.capture(c.Stmts...)
			_, err = io.WriteString(w, text)
			return err
		},
		ProcSubst: func(*syntax.ProcSubst) (string, error) { return unknown, nil },
		ReadDir2: func(dir string) (list []fs.DirEntry, _ error) {
			e, ok := sh.files().stat(dir)
			if !ok {
				return nil, fs.ErrNotExist
			} else if e.Kind != tree.Dir {
				return nil, fs.ErrInvalid
			}
			for _, child := range sh.files().children(e) {
				kind := map[tree.Kind]byte{tree.Dir: tar.TypeDir, tree.Symlink: tar.TypeSymlink}[child.Kind]
				list = append(list, fs.FileInfoToDirEntry((&tar.Header{Name: path.Base(child.Path), Typeflag: kind}).FileInfo()))
			}
			return list, nil
		},
	}
}

func (sh *shell) fields(words ...*syntax.Word) []string {
	for _, word := range words {
		if slices.ContainsFunc(word.Parts, func(p syntax.WordPart) bool {
			lit, ok := p.(*syntax.Lit)
			return ok && manyWords.MatchString(lit.Value)
		}) {
			return []string{unknown}
		}
	}
	fields, err := expand.Fields(sh.config(), words...)
	for _, field := range fields {
		sh.charge(len(field))
	}
	if err != nil || len(fields) > maxSteps {
		return []string{unknown}
	}
	return fields
}

// literal expands a word as between double quotes, and takes the backslashes out of its bare parts.
func (sh *shell) literal(word *syntax.Word) string {
	if word == nil {
		return ""
	}
	plain := &syntax.Word{Parts: slices.Clone(word.Parts)}
	for i, part := range plain.Parts {
		if lit, ok := part.(*syntax.Lit); ok && strings.Contains(lit.Value, `\`) {
			plain.Parts[i] = &syntax.SglQuoted{Value: escaped.ReplaceAllString(lit.Value, "$1")}
		}
	}
	text, err := expand.Literal(sh.config(), plain)
	if sh.charge(len(text)); err != nil || len(text) > maxText {
		return unknown
	}
	return text
}

var (
	escaped         = regexp.MustCompile(`\\(.)`)
	escapedInString = regexp.MustCompile("\\\\([$`\\\\])")
	// manyWords are braces that could expand to more words than there is memory for.
	manyWords   = regexp.MustCompile(`\{-?(\d{5,}\.\.|\d+\.\.-?\d{5})|(\{.*){4}`)
	indentation = regexp.MustCompile(`(?m)^\t+`)
)

func (sh *shell) document(r *syntax.Redirect) (text string) {
	if r.Hdoc == nil {
		return ""
	}
	quoted := r.Word.Lit() == "" || strings.Contains(r.Word.Lit(), `\`)
	for _, part := range r.Hdoc.Parts {
		switch lit, ok := part.(*syntax.Lit); {
		case !ok:
			text += sh.literal(&syntax.Word{Parts: []syntax.WordPart{part}})
		case quoted:
			text += lit.Value
		default:
			text += escapedInString.ReplaceAllString(lit.Value, "$1")
		}
	}
	if r.Op == syntax.DashHdoc {
		return indentation.ReplaceAllString(text, "")
	}
	return text
}

func (sh *shell) assign(a *syntax.Assign) {
	switch value := sh.literal(a.Value); {
	case a.Array != nil || a.Index != nil:
		sh.vars[a.Name.Value] = unknown
	case a.Append:
		_ = environ{sh}.Set(a.Name.Value, expand.Variable{Kind: expand.String, Str: sh.vars[a.Name.Value] + value})
	default:
		sh.vars[a.Name.Value] = value
	}
}

func (sh *shell) declare(c *syntax.DeclClause) {
	for _, a := range c.Args {
		if a.Name == nil {
			// An option, or an assignment in quotes.
			if name, value, ok := strings.Cut(sh.literal(a.Value), "="); ok {
				sh.vars[name] = value
			}
			continue
		}
		if c.Variant.Value == "export" {
			sh.exported[a.Name.Value] = true
		} else if c.Variant.Value != "readonly" && sh.shadowed != nil {
			sh.shadow(sh.shadowed, a.Name.Value)
		}
		if !a.Naked {
			sh.assign(a)
		}
	}
}

func (sh *shell) shadow(hidden map[string]*string, name string) {
	if _, done := hidden[name]; done {
		return
	}
	hidden[name] = nil
	if old, set := sh.vars[name]; set {
		hidden[name] = &old
	}
}

func (sh *shell) restore(hidden map[string]*string) {
	for name, old := range hidden {
		if delete(sh.vars, name); old != nil {
			sh.vars[name] = *old
		}
	}
}
