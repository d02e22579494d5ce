package store

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/internal/model"
)

const maxTimePage = 1000

// A TimeCursor is a place in a list that is newest first. The zero value is its start.
type TimeCursor struct {
	At int64 // Unix nanoseconds
	ID string
}

func (c TimeCursor) at() int64 {
	if c.ID == "" {
		return math.MaxInt64
	}
	return c.At
}

// PageByTime reads the page of such a list that a token leads to, and returns the token
// of the next if there may be one. A token that it did not give out is model.ErrInvalid.
func PageByTime[T any](token string, size int, read func(after TimeCursor, limit int) ([]T, error), place func(T) (time.Time, string)) (page []T, next string, err error) {
	var after TimeCursor
	if token != "" {
		at, id, _ := strings.Cut(token, "/")
		after.ID = id
		if after.At, err = strconv.ParseInt(at, 10, 64); err != nil || model.CheckName("page", id) != nil {
			return nil, "", model.Refuse(model.ErrInvalid, errors.New("the page token is not one that this server gave out"))
		}
	}
	if size <= 0 || size > maxTimePage {
		size = maxTimePage
	}
	if page, err = read(after, size); len(page) == size {
		at, id := place(page[size-1])
		next = fmt.Sprintf("%d/%s", at.UnixNano(), id)
	}
	return page, next, err
}
