package kmod

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"
)

// The format of libkmod's .bin files: a radix tree, in which the reference to a
// node is its offset, with flags that say which parts it has.
const (
	trieMagic   = 0xb007f457
	trieVersion = 2<<16 | 1
	hasPrefix   = 1 << 31
	hasValues   = 1 << 30
	hasChildren = 1 << 29
)

type trie []record

type record struct {
	key, value string
	priority   uint32
}

// add passes over a key that libkmod could not look up.
func (t *trie) add(key, value string, priority int) {
	if !strings.ContainsFunc(key, func(r rune) bool { return r >= 128 }) {
		*t = append(*t, record{key, value, uint32(priority)})
	}
}

func (t trie) encode() []byte {
	// As in depmod, of two values with one priority the later comes first.
	slices.Reverse(t)
	slices.SortStableFunc(t, func(a, b record) int {
		return cmp.Or(strings.Compare(a.key, b.key), cmp.Compare(a.priority, b.priority))
	})
	out, root := appendNode(make([]byte, 12), t, 0, 0)
	for i, word := range []uint32{trieMagic, trieVersion, root} {
		binary.BigEndian.PutUint32(out[4*i:], word)
	}
	return out
}

// appendNode writes sorted records, children first. The node stands for the
// bytes from start to end of their keys, which they all share.
func appendNode(out []byte, records []record, start, end int) (_ []byte, reference uint32) {
	n := 0
	for n < len(records) && len(records[n].key) == end {
		n++
	}
	values, rest := records[:n], records[n:]

	var children []uint32
	for pending := rest; len(pending) > 0; pending = pending[n:] {
		first := pending[0].key
		for n = 1; n < len(pending) && pending[n].key[end] == first[end]; {
			n++
		}
		shared := end + 1
		for last := pending[n-1].key; shared < len(first) && first[shared] == last[shared]; {
			shared++
		}
		var child uint32
		out, child = appendNode(out, pending[:n], end+1, shared)
		gap := int(first[end]-rest[0].key[end]) - len(children)
		children = append(append(children, make([]uint32, gap)...), child)
	}

	reference = uint32(len(out))
	if end > start {
		reference |= hasPrefix
		out = append(append(out, records[0].key[start:end]...), 0)
	}
	if len(rest) > 0 {
		reference |= hasChildren
		out = append(out, rest[0].key[end], rest[len(rest)-1].key[end])
		for _, child := range children {
			out = binary.BigEndian.AppendUint32(out, child)
		}
	}
	if len(values) > 0 {
		reference |= hasValues
		out = binary.BigEndian.AppendUint32(out, uint32(len(values)))
		for _, v := range values {
			out = append(append(binary.BigEndian.AppendUint32(out, v.priority), v.value...), 0)
		}
	}
	return out, reference
}
