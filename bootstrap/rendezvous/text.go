package rendezvous

import (
	"regexp"
	"strings"
	"unicode"

	"github.com/kiln/kiln/bootstrap/internal/redact"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// What a node says ends up in logs and on terminals. These are its limits, in bytes.
const (
	maxPhase = 32
	maxWord  = 253
	maxError = 2048
)

var tokenForm = regexp.MustCompile(`\b[a-z0-9]{6}\.[a-z0-9]{16}\b`)

// scrub drops secrets, and characters that a terminal would act on.
func scrub(text string) string {
	if text == "" {
		return ""
	}
	text = strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) || r == '\n' || r == '\t' {
			return r
		}
		return ' '
	}, strings.ToValidUTF8(text, " "))
	return redact.Forms(text)
}

// line makes one line of text. Of a long one it keeps both ends, since a command's cause comes last.
func line(text string, limit int) string {
	// Every heartbeat has dozens of names, in which no secret fits.
	if len(text) <= limit && !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' || r == ':' }) && !tokenForm.MatchString(text) {
		return text
	}
	text = strings.Join(strings.Fields(scrub(text)), " ")
	if len(text) <= limit {
		return text
	}
	const gap = " ... "
	half := (limit - len(gap)) / 2
	return strings.ToValidUTF8(text[:half]+gap+text[len(text)-half:], "")
}

func tail(text string, limit int) string {
	text = scrub(text)
	return strings.ToValidUTF8(text[max(len(text)-limit, 0):], "")
}

// tidyParts bounds what a node can have stored.
func tidyParts(parts protocol.Parts) protocol.Parts {
	const most, longest = 32, 64
	if len(parts) == 0 || len(parts) > most {
		return nil
	}
	for name, digest := range parts {
		if len(name) > longest || len(digest) > longest {
			delete(parts, name)
		}
	}
	return parts
}

func tidyApplyReport(t protocol.ApplyReport) protocol.ApplyReport {
	t.Doing, t.Failure, t.Shared = line(t.Doing, maxWord), line(t.Failure, maxError), tidyParts(t.Shared)
	return t
}

func tidyBooted(b protocol.Booted) protocol.Booted {
	for _, word := range []*string{&b.Arch, &b.Running, &b.Idle, (*string)(&b.IdleState), &b.Kubernetes, &b.Etcd} {
		*word = line(*word, maxWord)
	}
	b.Failure = line(b.Failure, maxError)
	return b
}
