package pe

import (
	"cmp"
	"crypto/sha256"
	"slices"
)

// certificateHeader is the size of a WIN_CERTIFICATE before its signature.
const certificateHeader = 8

// Sign returns a copy whose only signature is what sign makes of the Authenticode digest.
func (f File) Sign(sign func(digest []byte) ([]byte, error)) ([]byte, error) {
	g := f.stripped(8 << 10)
	g.pad(8)
	signature, err := sign(g.digest())
	if err != nil {
		return nil, err
	}
	const revision, pkcs7 = 0x0200, 2
	start := len(g.data)
	g.data = le.AppendUint32(g.data, uint32(certificateHeader+len(signature)))
	g.data = append(le.AppendUint16(le.AppendUint16(g.data, revision), pkcs7), signature...)
	g.pad(8)
	g.set(atCertificates, int64(start))
	g.set(atCertificates+4, int64(len(g.data)-start))
	return g.data, nil
}

// digest covers an unsigned file but for the two fields that signing changes.
func (f File) digest() []byte {
	h, covered := sha256.New(), f.u32(atHeadersSize)
	h.Write(f.data[:f.header+atChecksum])
	h.Write(f.data[f.header+atChecksum+4 : f.header+atCertificates])
	h.Write(f.data[f.header+atCertificates+8 : covered])
	var headers [][]byte
	for i := range f.u16(atSectionCount) {
		headers = append(headers, f.data[f.sectionHeader(i):])
	}
	slices.SortStableFunc(headers, func(a, b []byte) int { return cmp.Compare(le.Uint32(a[20:]), le.Uint32(b[20:])) })
	for _, s := range headers {
		h.Write(f.data[le.Uint32(s[20:]):][:le.Uint32(s[16:])])
		covered += int64(le.Uint32(s[16:]))
	}
	h.Write(f.data[min(covered, int64(len(f.data))):])
	return h.Sum(nil)
}

// Signature returns the file's first signature, perhaps with padding, and the
// digest that it should cover; or nothing.
func (f File) Signature() (signature, digest []byte) {
	start, size := f.u32(atCertificates), f.u32(atCertificates+4)
	if size <= certificateHeader || start < f.contentEnd() {
		return nil, nil
	}
	return f.data[start:][certificateHeader:size], File{f.data[:start], f.header}.digest()
}
