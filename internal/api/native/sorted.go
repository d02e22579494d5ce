package native

import (
	"slices"
	"strings"
)

const maxSortedPage = 1000

type pageRequest interface {
	GetPageSize() int32
	GetPageToken() string
}

// sortedPage cuts a page from a list that is in memory, in the order of its keys. The
// token is the last key, so an item that stays is on exactly one page.
func sortedPage[T, W any](all []T, r pageRequest, key func(T) string, wire func(T) W) (page []W, next string) {
	all = slices.DeleteFunc(all, func(item T) bool { return key(item) <= r.GetPageToken() })
	slices.SortFunc(all, func(a, b T) int { return strings.Compare(key(a), key(b)) })
	size := int(r.GetPageSize())
	if size <= 0 || size > maxSortedPage {
		size = maxSortedPage
	}
	if len(all) > size {
		all, next = all[:size], key(all[size-1])
	}
	for _, item := range all {
		page = append(page, wire(item))
	}
	return page, next
}
