import pickle
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.datasets import load_sample_images
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize
from tiny_models import IMAGE_MODELS, LAYERS, pictures, save_image_model, save_image_processor

from sklearn_unsuprisk import D3REOutlierDetector, ImageEncoder

PIXELS = pictures("red", 5, shape=(20, 30))
SQUARES = pictures("green", 3)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = save_image_model(tmp_path_factory.mktemp("model"), "dinov2", num_hidden_layers=1)
    return ImageEncoder(folder, batch_size=2).fit(PIXELS)


def saved(folder, images, **options):
    paths = [folder / f"{row}.png" for row in range(len(images))]
    for path, pixels in zip(paths, images, strict=True):
        Image.fromarray(pixels).save(path, **options)
    return paths


def processed(folder):
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    return processor(list(SQUARES), return_tensors="pt")


@pytest.mark.parametrize("kind", IMAGE_MODELS)
def test_the_vectors_are_the_models_own(kind, tmp_path):
    folder = save_image_model(tmp_path, kind)
    expected = transformers.AutoModel.from_pretrained(folder)(**processed(folder)).pooler_output
    vectors = ImageEncoder(folder).fit_transform(SQUARES)
    assert_allclose(vectors, normalize(expected.flatten(1).detach()), atol=1e-5)


def test_a_classifier_gives_its_last_layers_input_and_no_random_pooling(tmp_path):
    folder = save_image_model(tmp_path, "vit", transformers.AutoModelForImageClassification)
    model = transformers.AutoModelForImageClassification.from_pretrained(folder)
    model.classifier = torch.nn.Identity()
    expected = normalize(model(**processed(folder)).logits.detach())
    assert_allclose(ImageEncoder(folder).fit_transform(SQUARES), expected, atol=1e-5)


def test_clip_gives_its_vision_models_vectors(tmp_path):
    towers = {"vision_config": IMAGE_MODELS["vit"], "text_config": {"hidden_size": 16, **LAYERS}}
    model = transformers.CLIPModel(transformers.CLIPConfig(**towers)).eval()
    model.save_pretrained(tmp_path)
    save_image_processor(tmp_path)
    expected = model.vision_model(**processed(tmp_path)).pooler_output.detach()
    assert_allclose(ImageEncoder(tmp_path).fit_transform(SQUARES), normalize(expected), atol=1e-5)


def test_every_form_of_an_image_gives_the_same_vector(encoder, tmp_path):
    paths, expected = saved(tmp_path, PIXELS), encoder.transform(PIXELS)
    names = list(map(str, paths))
    for images in (
        paths,
        np.array(names),
        np.array(names)[:, None],
        pd.Series(names, index=range(5, 0, -1)),
        pd.DataFrame({"file": names}),
        pl.DataFrame({"file": names}),
        [path.read_bytes() for path in paths],
        list(map(Image.fromarray, PIXELS)),
        PIXELS.transpose(0, 3, 1, 2),
        torch.tensor(PIXELS).permute(0, 3, 1, 2) / 255,
        PIXELS / 255,
        PIXELS.astype(np.float32),
        PIXELS.astype(np.uint16) * 257,
        PIXELS.tolist(),
    ):
        assert_array_equal(encoder.transform(images), expected)


def test_sizes_may_differ_and_the_batch_changes_nothing(encoder):
    images = [PIXELS[0], SQUARES[0], SQUARES[1, :1, :1], pictures("blue", 1, shape=(900, 7))[0]]
    alone = np.vstack([encoder.transform([image]) for image in images])
    assert_allclose(encoder.transform(images), alone, atol=1e-5)


def test_grey_and_16_bit_files(encoder, tmp_path):
    grey = PIXELS[..., 0]
    expected = encoder.transform(np.stack([grey] * 3, axis=-1))
    assert_array_equal(encoder.transform(grey), expected)
    assert_array_equal(encoder.transform(saved(tmp_path, grey.astype(np.uint16) * 257)), expected)


def test_a_photo_is_turned_upright(encoder, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # the camera was held on its side
    paths = saved(tmp_path, np.rot90(PIXELS, axes=(1, 2)), exif=exif)
    assert_array_equal(encoder.transform(paths), encoder.transform(PIXELS))


def test_a_black_drawing_on_a_transparent_ground_stays_visible(encoder):
    is_drawn = PIXELS[0, ..., 1] > 100
    drawing = np.zeros((20, 30, 4), dtype=np.uint8)
    drawing[is_drawn, 3] = 255
    assert_array_equal(encoder.transform([drawing]), encoder.transform([~is_drawn]))


def test_the_edge_of_a_wide_image_counts(encoder):
    plain = np.zeros((16, 160, 3), dtype=np.uint8)
    marked = plain.copy()
    marked[:, :10] = 255
    assert np.ptp(encoder.transform([plain, marked]), axis=0).max() > 0.01


@pytest.mark.parametrize("damage", ["missing", "text", "truncated"])
def test_an_unreadable_file_is_named(encoder, tmp_path, damage):
    paths = saved(tmp_path, PIXELS)
    content = paths[3].read_bytes()
    paths[3].unlink()
    if damage != "missing":
        paths[3].write_bytes(b"not an image" if damage == "text" else content[:200])
    with pytest.raises(ValueError, match=r"3\.png in row 3"):
        encoder.transform(paths)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ("one.png", "in a list"),
        (PIXELS[0], "in a list"),
        (iter(PIXELS), "in a list"),
        ([], "no images"),
        (pd.DataFrame({"a": ["a.png"], "b": ["b.png"]}), "one column"),
        ([PIXELS[0], None], "row 1: expected a path"),
        (PIXELS.reshape(5, -1), r"row 0.*shape \(1800,\)"),
        (PIXELS - 127.5, "Scale them"),
        (PIXELS * np.nan, "from nan"),
    ],
)
def test_bad_images_raise(encoder, images, message):
    with pytest.raises(ValueError, match=message):
        encoder.transform(images)


def test_another_size_and_the_progress_bar(encoder, capsys):
    larger = ImageEncoder(encoder.model, image_size=32, verbose=1)
    with pytest.raises(NotFittedError):
        larger.transform(PIXELS)
    generator = torch.get_rng_state()
    frame = larger.set_output(transform="pandas").fit_transform(PIXELS)
    assert "5/5" in capsys.readouterr().err and torch.equal(torch.get_rng_state(), generator)
    assert list(frame) == [f"imageencoder{i}" for i in range(16)]
    assert np.abs(frame - encoder.transform(PIXELS)).max(axis=None) > 0.01


def test_a_saved_encoder_needs_no_model_files(encoder, tmp_path):
    folder = shutil.copytree(encoder.model, tmp_path / "model")
    fitted = ImageEncoder(str(folder), batch_size=2).fit(PIXELS)
    shutil.rmtree(folder)
    for loaded in (
        pickle.loads(pickle.dumps(fitted)),
        skops.io.loads(skops.io.dumps(fitted), trusted=[ImageEncoder]),
    ):
        assert_array_equal(loaded.transform(PIXELS), encoder.transform(PIXELS))


def test_files_go_through_a_pipeline_to_the_detector(encoder, tmp_path):
    paths = saved(tmp_path, np.r_[pictures("red", 190), pictures("blue", 10)])
    detector = make_pipeline(ImageEncoder(encoder.model), D3REOutlierDetector(random_state=0))
    flags = detector.fit_predict(paths, d3reoutlierdetector__known_inlier=np.arange(200) < 100)
    assert np.all(flags[190:] == -1) and np.mean(flags[100:190] == -1) < 0.15


@pytest.mark.download
def test_the_default_model_matches_a_photo_with_its_mirror_image():
    temple, flower = load_sample_images().images
    vectors = ImageEncoder().fit_transform([temple, temple[:, ::-1], flower])
    similarity = np.corrcoef(vectors)[0]
    assert vectors.shape == (3, 384) and similarity[1] > 0.9 and similarity[2] < 0.3
