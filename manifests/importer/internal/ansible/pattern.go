package ansible

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var (
	withPort     = regexp.MustCompile(`^((?:[^:\[\]]|\[[^\]]*\])*):(\d+)$`)
	bracketedIP6 = regexp.MustCompile(`^\[([[:xdigit:].]*:[[:xdigit:].]*:[[:xdigit:]:.]*)\]$`)
	hostRange    = regexp.MustCompile(`^([^\[]*)\[(\w*):(\w+)(?::(\d+))?\](.*)$`)
)

const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

// expand returns the hosts of a pattern such as node[01:20]:2222.
func expand(pattern string) (names []string, port int, err error) {
	if len(pattern) > 255 {
		return nil, 0, errors.New("this host's name is longer than 255 characters; shorten it")
	}
	if m := withPort.FindStringSubmatch(pattern); m != nil {
		pattern = m[1]
		port, _ = strconv.Atoi(m[2])
		if ip := bracketedIP6.FindStringSubmatch(pattern); ip != nil {
			return ip[1:], port, nil
		}
	}
	if pattern == "" || pattern == "---" || strings.HasSuffix(pattern, ":") {
		return nil, 0, errors.New("this is not a host; write NAME or NAME:PORT, and keep YAML in a file of its own")
	}
	names, err = expandRanges(pattern)
	return names, port, err
}

func expandRanges(pattern string) ([]string, error) {
	if !strings.Contains(pattern, "[") {
		return []string{pattern}, nil
	}
	m := hostRange.FindStringSubmatch(pattern)
	if m == nil {
		return nil, errors.New("a range of hosts is [begin:end] or [begin:end:step], and a section's name stands alone in its brackets; correct this line")
	}
	items, err := sequence(m[2], m[3], m[4])
	if err != nil {
		return nil, fmt.Errorf("the range [%s:%s] %w", m[2], m[3], err)
	}
	tails, err := expandRanges(m[5])
	if err != nil {
		return nil, err
	}
	if len(items)*len(tails) > maxHosts {
		return nil, fmt.Errorf("these ranges make more than %d hosts, the limit; narrow them", maxHosts)
	}
	var names []string
	for _, item := range items {
		for _, tail := range tails {
			names = append(names, m[1]+item+tail)
		}
	}
	return names, nil
}

func sequence(begin, end, stride string) (items []string, err error) {
	step, _ := strconv.Atoi(cmp.Or(stride, "1"))
	begin = cmp.Or(begin, "0")
	first, last := strings.Index(letters, begin), strings.Index(letters, end)
	alphabetic, width := first >= 0 && last >= 0, 0
	if !alphabetic {
		if strings.Trim(begin+end, "0123456789") != "" {
			return nil, errors.New("takes two numbers or two letters; correct it")
		}
		// What is too large for an int becomes the largest one.
		first, _ = strconv.Atoi(begin)
		last, _ = strconv.Atoi(end)
	}
	if len(begin) > 1 && begin[0] == '0' {
		width = len(begin)
	}
	switch {
	case width > 0 && len(end) != width:
		return nil, errors.New("has a leading zero, so both ends need as many digits; pad the shorter one")
	case step < 1, alphabetic && first > last:
		return nil, errors.New("never reaches its end; count upwards, with a step of 1 or more")
	case first > last:
		return nil, nil
	case (last-first)/step >= maxHosts:
		return nil, fmt.Errorf("makes more than %d hosts, the limit; narrow it", maxHosts)
	}
	for i := range (last-first)/step + 1 {
		if n := first + i*step; alphabetic {
			items = append(items, letters[n:n+1])
		} else {
			items = append(items, fmt.Sprintf("%0*d", width, n))
		}
	}
	return items, nil
}
