// The kernels' face to Python: `dots_mining._kernels`. Every long call releases the GIL.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <variant>

#include "device_arrays.hpp"
#include "eclat.hpp"
#include "fimi.hpp"
#include "fpgrowth.hpp"
#include "listing.hpp"
#include "matching.hpp"
#include "packed_tree.hpp"
#include "prepost.hpp"
#include "ranking.hpp"
#include "rule_search.hpp"
#include "rules.hpp"

namespace py = pybind11;
using namespace dots;

namespace {

template <class T>
using Array = py::array_t<T, py::array::c_style>;

template <class T>
Array<T> to_array(std::vector<T>&& values) {
    auto* owned = new std::vector<T>(std::move(values));
    py::capsule owner(owned, [](void* each) { delete static_cast<std::vector<T>*>(each); });
    return Array<T>(owned->size(), owned->data(), owner);
}

Database view(const Array<int64_t>& offsets, const Array<Item>& items, const Array<Count>& weights,
              const Array<Count>& supports) {
    return {offsets.data(),  items.data(),           weights.data(),
            supports.data(), size_t(weights.size()), uint32_t(supports.size())};
}

Baskets lists(const Array<int64_t>& offsets, const Array<Item>& items) {
    return {offsets.data(), items.data(), size_t(offsets.size() - 1)};
}

template <class Function, class... Arguments>
auto released(Function function, const Arguments&... arguments) {
    py::gil_scoped_release without_gil;
    return function(arguments...);
}

// The baskets' offsets, their items' codes, and the word for each code.
py::tuple read_fimi(py::iterable blocks) {
    FimiReader reader;
    for (py::handle block : blocks) {
        auto lines = block.cast<std::string_view>();
        if (lines.empty() || lines.back() != '\n') throw py::value_error("a line has no end");
        py::gil_scoped_release released;
        reader.add(lines);
    }
    return py::make_tuple(to_array(std::move(reader.offsets)), to_array(std::move(reader.codes)),
                          reader.words);
}

Array<Count> supports(Array<int64_t> offsets, Array<Item> items, size_t item_count, size_t cores) {
    return to_array(released(count_items, lists(offsets, items), item_count, cores));
}

py::tuple ranked_rows(Array<int64_t> offsets, Array<Item> items, Array<uint32_t> ranks,
                      size_t rank_count, size_t cores) {
    const Baskets baskets = lists(offsets, items);
    Ranker rank(ranks.data(), rank_count);
    if (size_t threads = baskets.threads(cores, 0); threads >= SharedRanking::LEAST_THREADS) {
        auto rows = released([&] { return SharedRanking(baskets, rank, threads); });
        Array<Item> ranked(rows.offsets.back());
        released([&](Item* out) { rows.write(out); }, ranked.mutable_data());
        return py::make_tuple(to_array(std::move(rows.offsets)), ranked,
                              to_array(std::move(rows.weights)));
    }
    DistinctRows rows(baskets.count, items.size());
    {
        py::gil_scoped_release released;
        for (size_t at = 0; at < baskets.count; ++at) rows.add(rank(baskets[at]));
    }
    return py::make_tuple(to_array(std::move(rows.offsets)), to_array(std::move(rows.items)),
                          to_array(std::move(rows.weights)));
}

// The rows' lengths and items, with each item as its rank and those that have none left out.
py::tuple frequent_rows(Array<uint32_t> lengths, Array<Item> items, Array<uint32_t> ranks) {
    Array<uint32_t> kept_lengths(lengths.size()), kept(items.size());
    uint32_t *length = kept_lengths.mutable_data(), *out = kept.mutable_data();
    {
        py::gil_scoped_release released;
        const uint32_t *item = items.data(), *rank = ranks.data(), *given = lengths.data();
        for (size_t row = 0, rows = lengths.size(); row < rows; ++row) {
            const uint32_t* first = out;
            for (const Item* end = item + given[row]; item != end; ++item) {
                *out = rank[*item];
                out += *out != NONE;
            }
            length[row] = uint32_t(out - first);
        }
    }
    return py::make_tuple(kept_lengths, kept[py::slice(0, out - kept.data(), 1)]);
}

Array<uint8_t> pack_tree(Array<int64_t> offsets, Array<Item> items, Array<Count> weights,
                         uint32_t rank_count) {
    packed::Bytes tree;
    {
        py::gil_scoped_release released;
        tree = packed::build({offsets.data(), items.data(), weights.data(), nullptr,
                              size_t(weights.size()), rank_count});
    }
    return to_array(std::move(tree));
}

template <class Sink>
void merge_into(const std::vector<Array<uint8_t>>& trees, size_t rank_count, Sink sink) {
    std::vector<packed::Reader> readers;
    for (auto& tree : trees) readers.emplace_back(tree.data(), tree.size());
    py::gil_scoped_release released;
    packed::merge(readers, rank_count, sink);
}

Array<uint8_t> merge_trees(const std::vector<Array<uint8_t>>& trees, size_t rank_count) {
    packed::Writer writer;
    merge_into(trees, rank_count, [&](const Path& path) { writer.add(path); });
    return to_array(writer.finish());
}

// The sum of the trees, as `ranked_rows` would give it, but sorted.
py::tuple tree_rows(const std::vector<Array<uint8_t>>& trees, size_t rank_count) {
    std::vector<int64_t> offsets{0};
    std::vector<Item> items;
    std::vector<Count> weights;
    merge_into(trees, rank_count, [&](const Path& path) {
        items.insert(items.end(), path.begin(), path.end());
        offsets.push_back(items.size());
        weights.push_back(path.weight);
    });
    return py::make_tuple(to_array(std::move(offsets)), to_array(std::move(items)),
                          to_array(std::move(weights)));
}

// One algorithm's structures for a whole database. Many threads may mine parts of it at once.
class Miner {
public:
    Miner(const std::string& algorithm, Array<int64_t> offsets, Array<Item> items,
          Array<Count> weights, Array<Count> supports, Count transactions, uint32_t universal,
          Count least, const std::string& target, uint32_t min_size, uint32_t max_size,
          size_t cores, Array<int64_t> index_starts, Array<uint32_t> index_rows)
        : arrays_(py::make_tuple(offsets, items, weights, supports, index_starts, index_rows)),
          data_(view(offsets, items, weights, supports)),
          query_{
              least,
              transactions,
              universal,
              target == "all" ? Target::all : target == "closed" ? Target::closed : Target::maximal,
              min_size,
              max_size},
          index_(index_starts.data(), index_rows.data()) {
        py::gil_scoped_release released;
        if (algorithm == "eclat") root_.emplace<eclat::Root>(data_, index_);
        if (algorithm == "fpgrowth") root_.emplace<fpgrowth::Root>(data_, cores);
        if (algorithm == "prepost") root_.emplace<prepost::Root>(data_);
    }

    py::tuple mine(std::vector<uint32_t> start, size_t floor, uint32_t end, uint64_t budget,
                   bool listing) const {
        Outcome outcome;
        {
            py::gil_scoped_release released;
            Part part{std::move(start), floor, end, budget, listing};
            Walk walk(data_, &index_, query_, part);
            if (auto* trees = std::get_if<fpgrowth::Root>(&root_))
                outcome = trees->mine(walk);
            else if (auto* tree = std::get_if<prepost::Root>(&root_))
                outcome = walk.run(*tree);
            else
                outcome = walk.run(std::get<eclat::Root>(root_));
        }
        py::list tallies;
        for (size_t fixed = 0; fixed < outcome.tallies.size(); ++fixed)
            for (size_t optional = 0; optional < outcome.tallies[fixed].size(); ++optional)
                if (Tally tally = outcome.tallies[fixed][optional]; tally.groups)
                    tallies.append(py::make_tuple(fixed, optional, tally.groups, tally.support));
        return py::make_tuple(tallies, to_array(std::move(outcome.nodes)), outcome.rest);
    }

private:
    py::tuple arrays_;
    Database data_;
    Query query_;
    RowIndex index_;  // Of empty arrays, unless eclat or the target needs it.
    std::variant<std::monostate, eclat::Root, fpgrowth::Root, prepost::Root> root_;
};

template <class Label>
void bind_listing(py::module_& module, const char* name) {
    py::class_<Listing<Label>>(module, name)
        .def(py::init([](Array<uint32_t> nodes, Array<uint32_t> labels, bool all_fixed,
                         size_t min_size, size_t max_size, std::vector<Label> required) {
                 return new Listing<Label>(nodes.data(), nodes.size(), labels.data(), all_fixed,
                                           min_size, max_size, required);
             }),
             py::arg().noconvert(), py::arg().noconvert(), py::arg(), py::arg(), py::arg(),
             py::arg(), py::keep_alive<1, 2>(), py::keep_alive<1, 3>())
        .def("fill", [](Listing<Label>& listing, Array<int32_t> offsets, Array<Label> labels,
                        Array<int32_t> counts) {
            typename Listing<Label>::Batch batch{offsets.mutable_data(), counts.mutable_data(),
                                                 labels.mutable_data(), size_t(counts.size()),
                                                 labels.size() - Listing<Label>::SLACK};
            released([&] { listing.fill(batch); });
            return std::pair(batch.rows, batch.used);
        });
}

// The rules of the itemsets from `row` on, until there are `enough`. Also gives the next row.
py::tuple find_rules(const Rules& rules, Array<int64_t> offsets, Array<uint32_t> items, size_t row,
                     size_t enough, double min_confidence) {
    Rules::Found found;
    {
        py::gil_scoped_release released;
        const int64_t* starts = offsets.data();
        for (; row + 1 < size_t(offsets.size()) && found.unions.size() < enough; ++row)
            rules.find(items.data() + starts[row], starts[row + 1] - starts[row], min_confidence,
                       found);
    }
    return py::make_tuple(to_array(std::move(found.antecedents)),
                          to_array(std::move(found.consequents)), to_array(std::move(found.unions)),
                          row);
}

// `asked` has the fields of a RuleQuery.
RuleSearch* make_rule_search(Array<int64_t> offsets, Array<Item> items, Array<Count> weights,
                             Array<Count> supports, Array<int64_t> index_starts,
                             Array<uint32_t> index_rows, py::kwargs asked) {
    RuleQuery query;
    auto take = [&](auto& field, const char* name) {
        field = asked[name].cast<std::decay_t<decltype(field)>>();
    };
    take(query.transactions, "transactions"), take(query.least, "least");
    take(query.min_confidence, "min_confidence"), take(query.min_lift, "min_lift");
    take(query.top, "top"), take(query.log_levels, "log_levels"), take(query.min_size, "min_size");
    take(query.max_right, "max_right"), take(query.drop_redundant, "drop_redundant");
    take(query.required, "required");
    take(query.may_be_left, "may_be_left"), take(query.may_be_right, "may_be_right");
    query.by = Measure(asked["by"].cast<int>());
    return new RuleSearch(view(offsets, items, weights, supports),
                          RowIndex(index_starts.data(), index_rows.data()), query);
}

py::tuple search_rules(RuleSearch& search, size_t size, Steps start, Steps end, uint64_t budget,
                       std::vector<double> bar) {
    auto found = released([&] { return search.search({size, start, end, budget, bar}); });
    return py::make_tuple(to_array(std::move(found.offsets)), to_array(std::move(found.items)),
                          to_array(std::move(found.counts)), found.has_larger, found.rest);
}

py::tuple recommend(const Recommender& recommender, Array<int64_t> offsets, Array<Item> items,
                    size_t top) {
    const Baskets baskets = lists(offsets, items);
    auto found = released([&] { return recommender.recommend(baskets, top); });
    return py::make_tuple(to_array(std::move(found.offsets)), to_array(std::move(found.items)),
                          to_array(std::move(found.rules)));
}

}  // namespace

PYBIND11_MODULE(_kernels, module) {
    module.attr("SOURCES") = PYBIND11_TOSTRING(DOTS_SOURCES);
    module.def("read_fimi", &read_fimi);
    module.def("supports", &supports, py::arg(), py::arg(), py::arg(), py::arg("cores") = 1);
    module.def("ranked_rows", &ranked_rows, py::arg(), py::arg(), py::arg(), py::arg(),
               py::arg("cores") = 1);
    module.def("frequent_rows", &frequent_rows);
    module.def("pack_tree", &pack_tree);
    module.def("merge_trees", &merge_trees);
    module.def("tree_rows", &tree_rows);
    py::class_<Miner>(module, "Miner")
        .def(py::init<const std::string&, Array<int64_t>, Array<Item>, Array<Count>, Array<Count>,
                      Count, uint32_t, Count, const std::string&, uint32_t, uint32_t, size_t,
                      Array<int64_t>, Array<uint32_t>>())
        .def("mine", &Miner::mine);
    module.def("row_index", [](Array<int64_t> offsets, Array<Item> items, Array<Count> weights,
                               Array<Count> supports) {
        auto build = [](const Database& data) { return RowIndex(data); };
        RowIndex index = released(build, view(offsets, items, weights, supports));
        return py::make_tuple(to_array(std::move(index.own_starts)),
                              to_array(std::move(index.own_rows)));
    });
    // Its arrays must outlive it.
    py::class_<RuleSearch>(module, "RuleSearch")
        .def(py::init(&make_rule_search))
        .def("search", &search_rules);
    module.def("count_sets", [](Array<int64_t> set_offsets, Array<Item> set_items,
                                Array<int64_t> offsets, Array<Item> items, size_t item_count) {
        return to_array(
            released(count_sets, lists(set_offsets, set_items), lists(offsets, items), item_count));
    });
    py::class_<Recommender>(module, "Recommender")
        .def(py::init([](Array<int64_t> left_offsets, Array<Item> left_items,
                         Array<int64_t> right_offsets, Array<Item> right_items,
                         std::vector<Item> kinds) {
            return new Recommender(lists(left_offsets, left_items),
                                   lists(right_offsets, right_items), kinds);
        }))
        .def("recommend", &recommend);
    module.def("measure",
               py::vectorize([](int by, double all, double left, double right, double both) {
                   return Tallied{all, left, right, both}[Measure(by)];
               }));
    module.def("is_significant", py::vectorize([](double log_level, double all, double left,
                                                  double right, double both) {
                   return Tallied{all, left, right, both}.is_significant(log_level);
               }));
    module.def("n_lists", [](Array<int64_t> offsets, Array<Item> items, Array<Count> weights,
                             Array<Count> supports) {
        auto lists = released(device::n_lists, view(offsets, items, weights, supports));
        return py::make_tuple(to_array(std::move(lists.starts)), to_array(std::move(lists.words)));
    });
    module.def("depth_first", [](const std::vector<Array<uint32_t>>& arrays) {
        std::vector<device::Records> depths;
        for (auto& array : arrays) depths.push_back({array.data(), array.data() + array.size()});
        return to_array(released(device::depth_first, depths));
    });
    bind_listing<int8_t>(module, "Listing8");
    bind_listing<int16_t>(module, "Listing16");
    bind_listing<int32_t>(module, "Listing32");
    py::class_<Rules>(module, "Rules")
        .def(py::init([](Array<int64_t> offsets, Array<uint32_t> items, Array<Count> counts,
                         Count transactions, double min_lift, bool drop_redundant) {
                 py::gil_scoped_release released;
                 return new Rules(offsets.data(), items.data(), counts.data(), counts.size(),
                                  transactions, min_lift, drop_redundant);
             }),
             py::arg().noconvert(), py::arg().noconvert(), py::arg().noconvert(), py::arg(),
             py::arg(), py::arg(), py::keep_alive<1, 2>(), py::keep_alive<1, 3>(),
             py::keep_alive<1, 4>())
        .def("find", &find_rules);
    module.def("instruction_sets", [] {
        std::vector<std::string> names;
        for (auto& [name, kernel] : instruction_sets()) names.push_back(name);
        return names;
    });
    module.def("use_instruction_set", [](const std::string& wanted) {
        for (auto& [name, kernel] : instruction_sets())
            if (name == wanted) intersect = kernel, count_subsets = subset_counter(name);
    });
}
