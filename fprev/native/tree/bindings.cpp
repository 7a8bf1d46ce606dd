#include "bindings.hpp"

#include <nanobind/stl/optional.h>

#include "tree/fold.hpp"

namespace fprev {
namespace {

// In Python: a part is (step, start, items), an item (step, terms, count, stride, body), a placement (part, offset).
nb::tuple to_python(Placed placed) { return nb::make_tuple(placed.part, placed.offset); }

nb::list to_python(const std::vector<Item>& items) {
  nb::list result;
  for (const Item& item : items) {
    nb::list terms;
    for (Placed term : item.terms) terms.append(to_python(term));
    result.append(nb::make_tuple(item.step, terms, item.count, item.stride, to_python(item.body)));
  }
  return result;
}

Placed placed_from(nb::handle pair) { return {nb::cast<int32_t>(pair[0]), nb::cast<int32_t>(pair[1])}; }

std::vector<Item> items_from(nb::handle sequence) {
  std::vector<Item> items;
  for (nb::handle given : sequence) {
    Item item{nb::cast<int32_t>(given[0]),
              {},
              nb::cast<int32_t>(given[2]),
              nb::cast<int32_t>(given[3]),
              items_from(given[4])};
    for (nb::handle term : nb::object(given[1])) item.terms.push_back(placed_from(term));
    items.push_back(std::move(item));
  }
  return items;
}

std::vector<Part> parts_from(nb::sequence given) {
  std::vector<Part> parts;
  for (nb::handle part : given)
    parts.push_back({nb::cast<int32_t>(part[0]), placed_from(part[1]), items_from(part[2])});
  return parts;
}

int32_t* writable(nb::handle array, size_t size) {
  const auto view = nb::cast<nb::ndarray<int32_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>>(array, false);
  if (view.size() != size) throw std::invalid_argument("the array has another size");
  return view.data();
}

// For each of so many steps: the nodes that have it, and the first of them, or else the number of nodes.
nb::tuple tally(Input<int32_t> step_of_node, size_t steps) {
  const int32_t *all = step_of_node.data(), *end = all + step_of_node.size();
  std::vector<int64_t> counts(steps), firsts(steps, end - all);
  for (const int32_t* run = all; run != end;) {
    const int32_t step = *run, *next = std::find_if(run, end, [step](int32_t other) { return other != step; });
    if (!counts.at(step)) firsts[step] = run - all;
    counts[step] += next - run;
    run = next;
  }
  return nb::make_tuple(to_array(std::move(counts)), to_array(std::move(firsts)));
}

template <Indices Topology::* Member>
auto view(const Topology& tree) {
  return nb::ndarray<nb::numpy, const int32_t, nb::ndim<1>>((tree.*Member).data(), {(tree.*Member).size()});
}

int32_t inner_node(const Topology& tree, int32_t node) {
  if (node < tree.leaves || node >= tree.nodes()) throw std::out_of_range("no such inner node");
  return node;
}

Indices steps_of(const Topology& tree, const Input<int32_t>& steps) {
  if (static_cast<int32_t>(steps.size()) != tree.nodes()) throw std::invalid_argument("each node needs a step");
  return to_indices(steps);
}

}  // namespace

void bind_tree(nb::module_& module) {
  nb::class_<Topology>(module, "Topology")
      .def("__init__", [](Topology* self, Input<int32_t> parents) { new (self) Topology(to_indices(parents)); })
      .def_ro("leaves", &Topology::leaves)
      .def_prop_ro("parents", view<&Topology::parents>)
      .def_prop_ro("sizes", view<&Topology::sizes>)
      .def_prop_ro("first_leaf", view<&Topology::first_leaf>)
      .def_prop_ro("last_leaf", view<&Topology::last_leaf>)
      .def_prop_ro("child_start", view<&Topology::child_start>)
      .def_prop_ro("child_list", view<&Topology::child_list>)
      .def("height", &Topology::height)
      .def("heaviest_child",
           [](const Topology& tree, int32_t node) { return tree.heaviest_child(inner_node(tree, node)); })
      .def("leaf_set_hashes", [](const Topology& tree) { return to_array(tree.leaf_set_hashes()); })
      .def("spine", [](const Topology& tree, int32_t node) { return to_array(tree.spine(inner_node(tree, node))); })
      .def("path", [](const Topology& tree, int32_t node) { return to_array(tree.path(node)); })
      .def("nearest_marked",
           [](const Topology& tree, Input<bool> marks) {
             if (static_cast<int32_t>(marks.size()) != tree.nodes()) throw std::invalid_argument("one mark a node");
             return to_array(tree.nearest_marked(marks.data()));
           })
      .def("canonical_numbers", [](const Topology& tree) { return to_array(tree.canonical_numbers()); });

  module.def("find_originals", [](const Topology& tree, Input<int32_t> steps) {
    return to_array(find_originals(tree, steps_of(tree, steps)));
  });
  module.def("fold", [](const Topology& tree, Input<int32_t> steps) {
    nb::list parts;
    for (const Part& part : fold(tree, steps_of(tree, steps)))
      parts.append(nb::make_tuple(part.step, to_python(part.start), to_python(part.items)));
    return parts;
  });

  module.def("unfold", [](nb::sequence parts, int32_t leaves, nb::callable make_array) {
    nb::object parents, steps;
    unfold(parts_from(parts), leaves, [&](int32_t nodes) {
      parents = make_array(nodes);
      steps = make_array(nodes);
      return NodeArrays{writable(parents, nodes), writable(steps, nodes)};
    });
    return nb::make_tuple(parents, steps);
  });
  module.def(
      "unfolds_to",
      [](nb::sequence parts, int32_t leaves, Input<int32_t> parents, std::optional<Input<int32_t>> steps) {
        if (steps && steps->size() != parents.size()) throw std::invalid_argument("each node needs a step");
        const auto nodes = static_cast<int32_t>(parents.size());
        return unfolds_to(parts_from(parts), leaves, nodes, parents.data(), steps ? steps->data() : nullptr);
      },
      nb::arg("parts"), nb::arg("leaves"), nb::arg("parents"), nb::arg("steps").none());
  module.def("tally", tally);
}

}  // namespace fprev
