package maintscript

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/pattern"
	"mvdan.cc/sh/v3/syntax"
)

// status is an exit status, or unsure.
type status int

const (
	success status = 0
	failure status = 1
	unsure  status = -1
)

func statusOf(ok bool) status {
	if ok {
		return success
	}
	return failure
}

func (s status) not() status {
	if s == unsure {
		return s
	}
	return statusOf(s != success)
}

// flow is a jump that is under way.
type flow int

const (
	onward flow = iota
	continuing
	breaking
	returning
	exiting
)

// shell is the state of one shell process. It ignores set -e: the real script succeeds,
// so a failure here would only show what this model lacks.
type shell struct {
	*reading
	name     string
	args     []string
	vars     map[string]string
	exported map[string]bool
	funcs    map[string]*syntax.Stmt
	// shadowed has what the running function's locals hide, with nil for a variable that was not set.
	shadowed map[string]*string
	dir      string
	umask    uint32
	in       *string
	out      *strings.Builder

	last status
	line uint
	flow flow
	// doubt is set in a branch that may not be taken, and jumped after a jump in such a branch, until that would have landed.
	doubt  bool
	jumped flow
}

func (sh *shell) inDoubt() bool { return sh.doubt || sh.jumped != onward }

func (sh *shell) print(text string) {
	if text != "" && sh.jumped != onward || sh.out.Len()+len(text) > maxText {
		text = unknown
	}
	sh.out.WriteString(text)
}

func (sh *shell) source(name, text string) status {
	file, err := syntax.NewParser().Parse(strings.NewReader(text), name)
	if err != nil || !known(text) {
		sh.leave("all of %s, which Kiln cannot read", name)
		return unsure
	}
	return sh.list(file.Stmts)
}

func (sh *shell) list(stmts []*syntax.Stmt) status {
	result := success
	for _, s := range stmts {
		if result = sh.stmt(s); sh.flow != onward {
			break
		}
	}
	return result
}

func (sh *shell) stmt(s *syntax.Stmt) status {
	sh.depth++
	defer func() { sh.depth-- }()
	if sh.steps++; sh.steps > maxSteps || sh.depth > maxDepth {
		sh.steps, sh.flow = maxSteps+1, exiting
		return unsure
	}
	sh.line = s.Pos().Line()
	result := sh.redirected(s.Redirs, func() status { return sh.command(s.Cmd) })
	if s.Negated {
		result = result.not()
	}
	sh.last = result
	return result
}

func (sh *shell) command(cmd syntax.Command) status {
	switch c := cmd.(type) {
	case nil:
	case *syntax.CallExpr:
		return sh.simple(c)
	case *syntax.Block:
		return sh.list(c.Stmts)
	case *syntax.Subshell:
		return sh.fork().list(c.Stmts)
	case *syntax.FuncDecl:
		sh.funcs[c.Name.Value] = c.Body
	case *syntax.BinaryCmd:
		return sh.binary(c)
	case *syntax.IfClause:
		return sh.branch(sh.list(c.Cond), func() status { return sh.list(c.Then) }, func() status {
			if c.Else == nil {
				return success
			}
			return sh.command(c.Else)
		})
	case *syntax.CaseClause:
		return sh.choose(sh.literal(c.Word), c.Items)
	case *syntax.WhileClause:
		return sh.loop(c.Do, func() status {
			if c.Until {
				return sh.list(c.Cond).not()
			}
			return sh.list(c.Cond)
		})
	case *syntax.ForClause:
		return sh.each(c)
	case *syntax.DeclClause:
		sh.declare(c)
	case *syntax.TestClause:
		return sh.condition(c.X)
	default:
		sh.leave("line %d of %s, which Kiln cannot read", sh.line, path.Base(sh.name))
		return unsure
	}
	return success
}

// fork returns a subshell.
func (sh *shell) fork() *shell {
	child := *sh
	child.vars, child.exported, child.funcs, child.shadowed = maps.Clone(sh.vars), maps.Clone(sh.exported), maps.Clone(sh.funcs), nil
	return &child
}

// capture returns what a subshell prints.
func (sh *shell) capture(stmts ...*syntax.Stmt) (string, status) {
	child := sh.fork()
	child.out = &strings.Builder{}
	result := child.list(stmts)
	return child.out.String(), result
}

func (sh *shell) binary(c *syntax.BinaryCmd) status {
	if c.Op == syntax.Pipe || c.Op == syntax.PipeAll {
		text, _ := sh.capture(c.X)
		reader := sh.fork()
		reader.in = &text
		return reader.stmt(c.Y)
	}
	first := sh.stmt(c.X)
	second := func() status { return sh.stmt(c.Y) }
	if c.Op == syntax.AndStmt {
		return sh.branch(first, second, func() status { return max(first, failure) })
	}
	return sh.branch(first, func() status { return success }, second)
}

func (sh *shell) branch(condition status, then, otherwise func() status) status {
	switch {
	case sh.flow != onward:
		return condition
	case condition == success:
		return then()
	case condition != unsure:
		return otherwise()
	}
	if a, b := sh.perhaps(then), sh.perhaps(otherwise); a == b {
		return a
	}
	return unsure
}

// perhaps follows a branch that may not be taken. Whatever it sets or prints is unknown afterwards.
func (sh *shell) perhaps(branch func() status) status {
	was := *sh
	sh.vars, sh.out, sh.doubt = maps.Clone(sh.vars), &strings.Builder{}, true
	result := branch()
	for name, value := range sh.vars {
		if old, ok := was.vars[name]; !ok || old != value {
			was.vars[name] = unknown
		}
	}
	printed, jump := sh.out.Len() > 0, sh.flow
	if sh.dir != was.dir {
		sh.dir = "/" + unknown
	}
	if sh.vars, sh.out, sh.doubt, sh.flow = was.vars, was.out, was.doubt, onward; printed {
		sh.print(unknown)
	}
	switch {
	case jump != exiting:
		sh.jumped = max(sh.jumped, jump)
	case result == success:
		// What follows is mostly debhelper's, and nearly always reached. So it is done, and the doubt is told.
		sh.leave("deciding whether to stop at line %d of %s", sh.line, path.Base(sh.name))
	}
	return result
}

func (sh *shell) matches(text string, word *syntax.Word) status {
	glob, err := expand.Pattern(sh.config(), word)
	expr, errPattern := pattern.Regexp(glob, pattern.EntireString)
	re, errRegexp := regexp.Compile(expr)
	if err != nil || errPattern != nil || errRegexp != nil || glob != "*" && !known(text, glob) {
		return unsure
	}
	return statusOf(re.MatchString(text))
}

func (sh *shell) choose(text string, items []*syntax.CaseItem) status {
	if len(items) == 0 {
		return success
	}
	matched := failure
	for _, word := range items[0].Patterns {
		matched = either(matched, sh.matches(text, word))
	}
	return sh.branch(matched, func() status { return sh.list(items[0].Stmts) }, func() status { return sh.choose(text, items[1:]) })
}

func (sh *shell) each(c *syntax.ForClause) status {
	iter, ok := c.Loop.(*syntax.WordIter)
	if !ok {
		return sh.loop(c.Do, func() status { return unsure })
	}
	items := sh.args
	if iter.InPos.IsValid() {
		items = sh.fields(iter.Items...)
	}
	return sh.loop(c.Do, func() status {
		if len(items) == 0 {
			return failure
		}
		item := items[0]
		if sh.vars[iter.Name.Value], items = item, items[1:]; !known(item) {
			return unsure
		}
		return success
	})
}

func (sh *shell) loop(body []*syntax.Stmt, again func() status) (result status) {
	before := sh.jumped
	for more := success; more == success && sh.flow == onward; {
		more = again()
		result = sh.branch(more, func() status { return sh.list(body) }, func() status { return result })
		if sh.flow == continuing {
			sh.flow = onward
		}
		if sh.jumped == continuing {
			sh.jumped = before
		}
		if sh.jumped >= breaking && sh.jumped != before {
			// It may have ended, and else could go on for ever.
			more = unsure
			sh.perhaps(func() status {
				return sh.branch(again(), func() status { return sh.list(body) }, func() status { return result })
			})
		}
	}
	if sh.flow == breaking {
		sh.flow = onward
	}
	if sh.jumped <= breaking {
		sh.jumped = before
	}
	return result
}

// function runs what return ends.
func (sh *shell) function(body func() status) status {
	before := sh.jumped
	result := body()
	if sh.flow == returning {
		sh.flow = onward
	}
	if sh.jumped != before {
		sh.jumped, result = before, unsure
	}
	return result
}

func (sh *shell) simple(c *syntax.CallExpr) status {
	args := sh.fields(c.Args...)
	if len(args) == 0 {
		result := success
		for _, a := range c.Assigns {
			if sh.assign(a); a.Value != nil && hasSubstitution(a.Value) {
				result = sh.last
			}
		}
		return result
	}
	hidden := map[string]*string{}
	for _, a := range c.Assigns {
		sh.shadow(hidden, a.Name.Value)
		sh.assign(a)
		sh.exported[a.Name.Value] = true
	}
	defer sh.restore(hidden)
	body := sh.funcs[args[0]]
	if body == nil {
		return sh.call(args)
	}
	outerArgs, outerShadowed := sh.args, sh.shadowed
	sh.args, sh.shadowed = args[1:], map[string]*string{}
	result := sh.function(func() status { return sh.stmt(body) })
	sh.restore(sh.shadowed)
	sh.args, sh.shadowed = outerArgs, outerShadowed
	return result
}

func hasSubstitution(word *syntax.Word) (found bool) {
	syntax.Walk(word, func(n syntax.Node) bool {
		_, is := n.(*syntax.CmdSubst)
		found = found || is
		return !found
	})
	return found
}

func (sh *shell) redirected(redirs []*syntax.Redirect, run func() status) status {
	in, out := sh.in, sh.out
	defer func() { sh.in, sh.out = in, out }()
	target, appending := "", false
	for _, r := range redirs {
		if r.N != nil && r.N.Value != "0" && r.N.Value != "1" {
			continue
		}
		switch word := sh.literal(r.Word); r.Op {
		case syntax.Hdoc, syntax.DashHdoc:
			sh.in = new(sh.document(r))
		case syntax.WordHdoc:
			sh.in = new(word + "\n")
		case syntax.RdrIn:
			text, ok := sh.files().read(word)
			if !ok {
				return failure
			}
			sh.in = &text
		case syntax.DplOut:
			sh.out, target = &strings.Builder{}, ""
		case syntax.RdrOut, syntax.ClbOut, syntax.RdrAll, syntax.AppOut, syntax.AppAll:
			sh.out, target, appending = &strings.Builder{}, word, slices.Contains([]syntax.RedirOperator{syntax.AppOut, syntax.AppAll}, r.Op)
		}
	}
	result := run()
	if target != "" {
		sh.files().write(target, sh.out.String(), appending)
	}
	return result
}
