// Package pe edits the 64-bit PE files that UEFI runs. The standard library only
// reads them.
package pe

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/kiln/kiln/builder/osimage"
)

var le = binary.LittleEndian

// Offsets from the PE signature.
const (
	atMachine          = 4
	atSectionCount     = 6
	atSymbols          = 12
	atOptionalSize     = 20
	atOptional         = 24
	atDataSize         = atOptional + 8
	atSectionAlignment = atOptional + 32
	atFileAlignment    = atOptional + 36
	atImageSize        = atOptional + 56
	atHeadersSize      = atOptional + 60
	atChecksum         = atOptional + 64
	atFlags            = atOptional + 70
	atDirectoryCount   = atOptional + 108
	atCertificates     = atOptional + 144

	sectionHeaderSize = 40
	flagNX            = 0x100
)

// File is a PE file whose headers have been checked against its size.
type File struct {
	data   []byte
	header int
}

// Section is a named part of a file.
type Section struct {
	Name string
	Data []byte
}

// Parse checks data, and keeps it without changing it.
func Parse(data []byte) (File, error) {
	bad := errors.New("not a 64-bit UEFI program")
	if len(data) < 64 || string(data[:2]) != "MZ" || int64(le.Uint32(data[60:]))+atCertificates+8 > int64(len(data)) {
		return File{}, bad
	}
	f := File{data, int(le.Uint32(data[60:]))}
	if string(data[f.header:][:4]) != "PE\x00\x00" || f.u16(atOptional) != 0x20b || f.u32(atDirectoryCount) < 5 ||
		f.u16(atOptionalSize) < atCertificates+8-atOptional || f.u32(atSectionAlignment) == 0 || f.u32(atFileAlignment) == 0 ||
		f.u32(atHeadersSize) > int64(len(data)) || int64(f.sectionHeader(f.u16(atSectionCount))) > f.u32(atHeadersSize) ||
		f.contentEnd() > int64(len(data)) || f.u32(atCertificates)+f.u32(atCertificates+4) > int64(len(data)) {
		return File{}, bad
	}
	return f, nil
}

func (f File) u16(at int) int      { return int(le.Uint16(f.data[f.header+at:])) }
func (f File) u32(at int) int64    { return int64(le.Uint32(f.data[f.header+at:])) }
func (f File) set(at int, v int64) { le.PutUint32(f.data[f.header+at:], uint32(v)) }

func (f File) sectionHeader(i int) int {
	return f.header + atOptional + f.u16(atOptionalSize) + i*sectionHeaderSize
}

// contentEnd is where the last section's bytes end.
func (f File) contentEnd() int64 {
	end := f.u32(atHeadersSize)
	for i := range f.u16(atSectionCount) {
		h := f.data[f.sectionHeader(i):]
		end = max(end, int64(le.Uint32(h[20:]))+int64(le.Uint32(h[16:])))
	}
	return end
}

// Arch returns amd64 or arm64, or else the machine's number.
func (f File) Arch() string {
	switch machine := f.u16(atMachine); machine {
	case 0x8664:
		return "amd64"
	case 0xaa64:
		return "arm64"
	default:
		return fmt.Sprintf("machine %#x", machine)
	}
}

// NX reports whether the program works where data cannot be executed.
func (f File) NX() bool { return f.u16(atFlags)&flagNX != 0 }

// Section returns a section's bytes without their padding, or nil.
func (f File) Section(name string) []byte {
	s, ok := f.Span(name)
	if !ok {
		return nil
	}
	return f.data[s.Start:s.End()]
}

// Span returns where in the file those bytes are.
func (f File) Span(name string) (osimage.Span, bool) {
	for i := range f.u16(atSectionCount) {
		h := f.data[f.sectionHeader(i):]
		if strings.TrimRight(string(h[:8]), "\x00") == name {
			return osimage.Span{Start: int64(le.Uint32(h[20:])), Size: int64(min(le.Uint32(h[8:]), le.Uint32(h[16:])))}, true
		}
	}
	return osimage.Span{}, false
}

// stripped copies the file without symbols and signatures, with room to grow.
func (f File) stripped(room int) File {
	end := int(f.contentEnd())
	g := File{append(make([]byte, 0, end+room), f.data[:end]...), f.header}
	for _, at := range []int{atSymbols, atSymbols + 4, atCertificates, atCertificates + 4, atChecksum} {
		g.set(at, 0)
	}
	return g
}

func (f *File) pad(unit int64) {
	size := int64(len(f.data))
	f.data = append(f.data, make([]byte, osimage.RoundUp(size, unit)-size)...)
}

// Append returns an unsigned copy with further read-only sections. It claims NX
// only if the file did and nx is true.
func (f File) Append(sections []Section, nx bool) ([]byte, error) {
	count, fileAlign, memoryAlign := f.u16(atSectionCount), f.u32(atFileAlignment), f.u32(atSectionAlignment)
	if int64(f.sectionHeader(count+len(sections))) > f.u32(atHeadersSize) {
		return nil, fmt.Errorf("its header has no room for %d more sections", len(sections))
	}
	room := fileAlign
	for _, s := range sections {
		room += osimage.RoundUp(int64(len(s.Data)), max(fileAlign, memoryAlign))
	}
	if f.u32(atImageSize)+room > math.MaxInt32 {
		return nil, errors.New("the program would be over 2 GiB")
	}
	g := f.stripped(int(room))
	g.pad(fileAlign)
	for i, s := range sections {
		address, start := osimage.RoundUp(g.u32(atImageSize), memoryAlign), len(g.data)
		g.data = append(g.data, s.Data...)
		g.pad(fileAlign)
		h := make([]byte, 8, sectionHeaderSize)
		copy(h, s.Name)
		const readableData = 0x40000040
		for _, field := range []int{len(s.Data), int(address), len(g.data) - start, start, 0, 0, 0, readableData} {
			h = le.AppendUint32(h, uint32(field))
		}
		copy(g.data[g.sectionHeader(count+i):], h)
		g.set(atImageSize, osimage.RoundUp(address+int64(len(s.Data)), memoryAlign))
		g.set(atDataSize, g.u32(atDataSize)+int64(len(g.data)-start))
	}
	le.PutUint16(g.data[g.header+atSectionCount:], uint16(count+len(sections)))
	if !nx {
		le.PutUint16(g.data[g.header+atFlags:], uint16(g.u16(atFlags)&^flagNX))
	}
	return slices.Clip(g.data), nil
}
