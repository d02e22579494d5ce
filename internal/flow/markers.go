package flow

import "strings"

// spreadItems returns the items that replace a __spread__ marker in a list.
func (e *expander) spreadItems(at trail, marker value) []value {
	elements := e.elements(at, marker.get(spreadMarker).text)
	if chunked := marker.get("chunked"); chunked != nil && chunked.text == "true" && len(elements) > 0 {
		elements = []string{strings.Join(elements, "")}
	}
	// A result of several elements is the list itself. One element encodes it.
	var list []value
	for _, element := range elements {
		list = append(list, e.structure(element))
	}
	if len(list) == 1 {
		if list[0].kind != listValue {
			e.refuseField(at.String(), "the value of __spread__ is not a JSON array")
			return nil
		}
		list = list[0].children
	}

	var items []value
	for _, item := range list {
		if item.kind == listValue {
			items = append(items, item.children...)
		} else {
			items = append(items, item)
		}
	}
	return items
}

// object expands an object. What its markers bring wins over the keys written
// beside them, and a later marker over an earlier one.
func (e *expander) object(at trail, v value) value {
	out := value{kind: objectValue}
	var brought []value
	for i, child := range v.children {
		if child.kind == stringValue && (child.key == spreadMarker || child.key == pairsMarker) {
			brought = append(brought, e.markerMembers(at.to(v, i), child)...)
			continue
		}
		expanded := e.value(at.to(v, i), child)
		expanded.key = child.key
		out.children = append(out.children, expanded)
	}
	if brought == nil {
		return out
	}

	field := at[len(at)-1].key
	index := make(map[string]int, len(out.children))
	for i, child := range out.children {
		index[child.key] = i
	}
	for _, child := range brought {
		if field == "env" || field == "headers" {
			child = child.asString()
		}
		if i, ok := index[child.key]; ok {
			out.children[i] = child
		} else {
			index[child.key] = len(out.children)
			out.children = append(out.children, child)
		}
	}
	return out
}

// markerMembers returns the members that a __spread__ or __pairs__ key brings.
func (e *expander) markerMembers(at trail, marker value) []value {
	elements := e.elements(at, marker.text)
	if len(elements) == 0 {
		return nil
	}
	v := e.structure(strings.Join(elements, " "))
	if marker.key == spreadMarker {
		if v.kind != objectValue {
			e.refuseField(at.String(), "the value is not a JSON object")
			return nil
		}
		return v.children
	}

	const malformed = `the value is not a JSON array of {"key": …, "value": …} objects`
	if v.kind != listValue {
		e.refuseField(at.String(), malformed)
		return nil
	}
	var members []value
	for _, pair := range v.children {
		key, child := pair.get("key"), newString("")
		if key == nil || key.kind != stringValue {
			e.refuseField(at.String(), malformed)
			return nil
		}
		if given := pair.get("value"); given != nil {
			child = *given
		}
		child.key = key.text
		members = append(members, child)
	}
	return members
}
