package protocol

import (
	"errors"
	"fmt"
)

// Code tells the caller what to do about an Error.
type Code string

// The codes. A caller treats one that it does not know as CodeRetry.
const (
	// CodeRetry means that the same request may work in a moment.
	CodeRetry Code = "retry"
	// CodePending means that an enrolment waits for an operator. Keep asking:
	// status lists a machine only while it does.
	CodePending Code = "pending"
	// CodeRefused stands until something else changes, such as a place falling
	// free. A node shows the message and keeps asking, slowly.
	CodeRefused Code = "refused"
	// CodeLeaseLost means that the init or join under that fence does not count.
	CodeLeaseLost Code = "lease-lost"
	// CodeEnrolAgain means that the certificate is unknown or has expired. A node
	// enrols with the key that it has. An init that it has not committed belongs
	// to no cluster, since another machine may have been given its place.
	CodeEnrolAgain Code = "enrol-again"
	// CodeInvalid means that the request is malformed or names nothing.
	CodeInvalid Code = "invalid"
)

// Error is the rendezvous' answer to a request that it does not carry out.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Errorf makes an *Error.
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// CodeOf returns "" for nil, and CodeRetry for an error that is not the
// rendezvous' own, such as a broken connection.
func CodeOf(err error) Code {
	if err == nil {
		return ""
	}
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return CodeRetry
}

// Refusef makes an *Error with CodeRefused.
func Refusef(format string, args ...any) error { return Errorf(CodeRefused, format, args...) }

// Invalidf makes an *Error with CodeInvalid.
func Invalidf(format string, args ...any) error { return Errorf(CodeInvalid, format, args...) }
